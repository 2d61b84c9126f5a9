import java.io.IOException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** The probe's role {@code transact}. */
final class TransactionProbe {
  private final KafkaProducer<byte[], byte[]> producer;
  private final KafkaConsumer<byte[], byte[]> consumer;
  private final Queue<ConsumerRecord<byte[], byte[]>> polled = new ArrayDeque<>();

  private TransactionProbe(
      KafkaProducer<byte[], byte[]> producer, KafkaConsumer<byte[], byte[]> consumer) {
    this.producer = producer;
    this.consumer = consumer;
  }

  static void serve(String topic, Map<String, Object> settings)
      throws IOException, InterruptedException {
    var bytes = new ByteArraySerializer();
    try (var producer = new KafkaProducer<>(settings, bytes, bytes);
        var consumer = settings.containsKey("group.id") ? join(topic, settings) : null) {
      producer.initTransactions();
      var probe = new TransactionProbe(producer, consumer);
      for (String line; (line = Probe.INPUT.readLine()) != null; ) {
        try {
          System.out.println(probe.answer(line.split(" ")));
        } catch (ExecutionException | KafkaException failure) {
          System.err.println(failure);
          System.out.println("error " + Errors.forException(failure).code());
        }
      }
    }
  }

  private static KafkaConsumer<byte[], byte[]> join(String topic, Map<String, Object> settings) {
    var own = new HashMap<>(settings);
    own.putAll(Map.of("auto.offset.reset", "earliest", "enable.auto.commit", "false"));
    var bytes = new ByteArrayDeserializer();
    var consumer = new KafkaConsumer<>(own, bytes, bytes);
    consumer.subscribe(List.of(topic));
    return consumer;
  }

  private String answer(String[] words) throws ExecutionException, InterruptedException {
    switch (words[0]) {
      case "begin" -> producer.beginTransaction();
      case "commit" -> producer.commitTransaction();
      case "abort" -> producer.abortTransaction();
      case "send" -> {
        var record = Probe.parse(words[1], Arrays.copyOfRange(words, 2, words.length));
        var ack = producer.send(record).get();
        return "ok " + ack.partition() + " " + ack.offset();
      }
      case "copy" -> copy(words[1], Integer.parseInt(words[2]));
      default -> throw new IllegalArgumentException("unknown request " + words[0]);
    }
    return "ok";
  }

  private void copy(String topic, int count) throws ExecutionException, InterruptedException {
    Map<TopicPartition, OffsetAndMetadata> positions = new HashMap<>();
    for (int i = 0; i < count; i++) {
      while (polled.isEmpty()) {
        consumer.poll(Duration.ofMillis(50)).forEach(polled::add);
      }
      var record = polled.remove();
      producer.send(new ProducerRecord<>(topic, record.key(), record.value())).get();
      var next = new OffsetAndMetadata(record.offset() + 1, record.leaderEpoch(), "");
      positions.put(new TopicPartition(record.topic(), record.partition()), next);
    }
    producer.sendOffsetsToTransaction(positions, consumer.groupMetadata());
  }
}
