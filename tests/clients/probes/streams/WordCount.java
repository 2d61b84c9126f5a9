import java.io.IOException;
import java.io.OutputStream;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/** {@code WordCount BOOTSTRAP LINES COUNTS} counts words until its input ends. */
final class WordCount {
  public static void main(String[] args) throws IOException {
    var settings = new Properties();
    settings.put("bootstrap.servers", args[0]);
    settings.put("application.id", "word-count");
    settings.put("processing.guarantee", "exactly_once_v2");
    // Without a cache, every step of every count is written, and can be checked.
    settings.put("statestore.cache.max.bytes", "0");
    // A static member's successor need not wait for its session to time out.
    settings.put("group.instance.id", "counter");

    var text = Serdes.String();
    var builder = new StreamsBuilder();
    builder.stream(args[1], Consumed.with(text, text))
        .flatMapValues(line -> List.of(line.split(" ")))
        .groupBy((key, word) -> word, Grouped.with(text, text))
        .count()
        .toStream()
        .mapValues(count -> count.toString())
        .to(args[2], Produced.with(text, text));

    try (var streams = new KafkaStreams(builder.build(), settings)) {
      streams.setStateListener(
          (state, before) -> {
            if (state == KafkaStreams.State.ERROR) {
              Runtime.getRuntime().halt(1);
            }
          });
      streams.start();
      System.in.transferTo(OutputStream.nullOutputStream());
    }
  }
}
