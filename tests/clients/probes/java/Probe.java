import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The probe for Kafka's Java client. ../README.md has its language. */
final class Probe {
  static final BufferedReader INPUT =
      new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

  public static void main(String[] args) throws IOException, InterruptedException {
    Map<String, Object> settings = new HashMap<>(settings(args, 3));
    settings.put("bootstrap.servers", args[1]);
    switch (args[0]) {
      case "produce" -> produce(args[2], settings);
      case "consume" -> consume(args[2], settings);
      case "transact" -> TransactionProbe.serve(args[2], settings);
      case "admin" -> AdminProbe.serve(settings);
      default -> throw new IllegalArgumentException("unknown role " + args[0]);
    }
  }

  static Map<String, String> settings(String[] words, int first) {
    Map<String, String> settings = new HashMap<>();
    for (int i = first; i < words.length; i++) {
      String[] pair = words[i].split("=", 2);
      settings.put(pair[0], pair[1]);
    }
    return settings;
  }

  private static void produce(String topic, Map<String, Object> settings) throws IOException {
    var bytes = new ByteArraySerializer();
    try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
      for (String line; (line = INPUT.readLine()) != null; ) {
        String sent = line;
        producer.send(
            parse(topic, line.split(" ")),
            (ack, failure) -> {
              if (failure != null) {
                failure.printStackTrace();
                Runtime.getRuntime().halt(1);
              }
              System.out.println("record " + ack.partition() + " " + ack.offset() + " " + sent);
            });
      }
    }
  }

  private static void consume(String topic, Map<String, Object> settings) {
    settings.put("auto.offset.reset", "earliest");
    var inputEnded = CompletableFuture.supplyAsync(() -> INPUT.lines().count());
    var bytes = new ByteArrayDeserializer();
    try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
      consumer.subscribe(List.of(topic), new Reporter());
      while (!inputEnded.isDone()) {
        for (var record : consumer.poll(Duration.ofMillis(50))) {
          var line = new StringBuilder("record " + record.partition() + " " + record.offset());
          line.append(" " + record.timestamp() + word(record.key()) + word(record.value()));
          for (var header : record.headers()) {
            line.append(word(header.key().getBytes(StandardCharsets.UTF_8)) + word(header.value()));
          }
          System.out.println(line);
        }
      }
    }
  }

  static ProducerRecord<byte[], byte[]> parse(String topic, String[] words) {
    var record =
        new ProducerRecord<>(topic, null, Long.valueOf(words[0]), bytes(words[1]), bytes(words[2]));
    for (int i = 3; i < words.length; i += 2) {
      String name = new String(bytes(words[i]), StandardCharsets.UTF_8);
      record.headers().add(name, bytes(words[i + 1]));
    }
    return record;
  }

  private static byte[] bytes(String word) {
    return word.equals("-") ? null : HexFormat.of().parseHex(word.substring(1));
  }

  private static String word(byte[] bytes) {
    return bytes == null ? " -" : " x" + HexFormat.of().formatHex(bytes);
  }

  private static final class Reporter implements ConsumerRebalanceListener {
    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
      report("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
      report("revoked", partitions);
    }

    private static void report(String event, Collection<TopicPartition> partitions) {
      var line = new StringBuilder(event);
      partitions.forEach(partition -> line.append(" " + partition.partition()));
      System.out.println(line);
    }
  }
}
