import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.GroupListing;
import org.apache.kafka.clients.admin.ListOffsetsOptions;
import org.apache.kafka.clients.admin.ListTransactionsOptions;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.ProducerState;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.admin.TransactionState;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.protocol.Errors;

/** The probe's role {@code admin}. */
final class AdminProbe {
  static void serve(Map<String, Object> settings) throws IOException, InterruptedException {
    try (Admin admin = Admin.create(settings)) {
      for (String line; (line = Probe.INPUT.readLine()) != null; ) {
        try {
          var reply = new StringBuilder("ok");
          answer(admin, line.split(" ")).forEach(word -> reply.append(" " + word));
          System.out.println(reply);
        } catch (ExecutionException failure) {
          System.err.println(failure.getCause());
          System.out.println("error " + Errors.forException(failure.getCause()).code());
        }
      }
    }
  }

  private static Collection<?> answer(Admin admin, String[] words)
      throws ExecutionException, InterruptedException {
    String name = words.length > 1 ? words[1] : "";
    var first = new TopicPartition(name, 0);
    var resource = new ConfigResource(ConfigResource.Type.TOPIC, name);
    switch (words[0]) {
      case "create" -> {
        var topic = new NewTopic(name, Optional.of(Integer.valueOf(words[2])), Optional.empty());
        admin.createTopics(List.of(topic.configs(Probe.settings(words, 3)))).all().get();
      }
      case "grow" -> {
        var total = NewPartitions.increaseTo(Integer.parseInt(words[2]));
        admin.createPartitions(Map.of(name, total)).all().get();
      }
      case "delete" -> admin.deleteTopics(List.of(name)).all().get();
      case "topics" -> {
        return admin.listTopics().names().get();
      }
      case "leaders" -> {
        var topic = admin.describeTopics(List.of(name)).allTopicNames().get().get(name);
        return topic.partitions().stream().map(p -> p.leader() == null ? -1 : p.leader().id()).toList();
      }
      case "get" -> {
        var configs = admin.describeConfigs(List.of(resource)).all().get().get(resource);
        return List.of(configs.get(words[2]).value());
      }
      case "set" -> {
        var op = new AlterConfigOp(new ConfigEntry(words[2], words[3]), AlterConfigOp.OpType.SET);
        admin.incrementalAlterConfigs(Map.of(resource, List.of(op))).all().get();
      }
      case "truncate" -> {
        var before = RecordsToDelete.beforeOffset(Long.parseLong(words[2]));
        var starts = admin.deleteRecords(Map.of(first, before)).lowWatermarks();
        return List.of(starts.get(first).get().lowWatermark());
      }
      case "offset" -> {
        OffsetSpec spec =
            switch (words[2]) {
              case "-2" -> OffsetSpec.earliest();
              case "-1" -> OffsetSpec.latest();
              default -> OffsetSpec.forTimestamp(Long.parseLong(words[2]));
            };
        return List.of(admin.listOffsets(Map.of(first, spec)).all().get().get(first).offset());
      }
      case "stable" -> {
        var options = new ListOffsetsOptions(IsolationLevel.READ_COMMITTED);
        var ends = admin.listOffsets(Map.of(first, OffsetSpec.latest()), options).all().get();
        return List.of(ends.get(first).offset());
      }
      case "groups" -> {
        return admin.listGroups().all().get().stream().map(GroupListing::groupId).toList();
      }
      case "members" -> {
        var group = admin.describeConsumerGroups(List.of(name)).all().get().get(name);
        return group.members().stream().map(m -> m.assignment().topicPartitions().size()).toList();
      }
      case "committed" -> {
        var offsets = admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get();
        return List.of(offsets.get(new TopicPartition(words[2], 0)).offset());
      }
      case "delete-group" -> admin.deleteConsumerGroups(List.of(name)).all().get();
      case "transactions" -> {
        var only = new ListTransactionsOptions().filterStates(List.of(TransactionState.parse(name)));
        var listed = admin.listTransactions(only).all().get();
        return listed.stream().map(t -> t.transactionalId() + ":" + t.producerId()).toList();
      }
      case "transaction" -> {
        var t = admin.describeTransactions(List.of(name)).description(name).get();
        var reply = new ArrayList<Object>();
        reply.addAll(List.of(t.state(), t.producerId(), t.producerEpoch(), t.transactionTimeoutMs()));
        reply.addAll(t.topicPartitions());
        return reply;
      }
      case "producers" -> {
        var state = admin.describeProducers(List.of(first)).partitionResult(first).get();
        return state.activeProducers().stream().map(AdminProbe::word).toList();
      }
      case "fence" -> admin.fenceProducers(List.of(name)).all().get();
      default -> throw new IllegalArgumentException("unknown request " + words[0]);
    }
    return List.of();
  }

  private static String word(ProducerState p) {
    long start = p.currentTransactionStartOffset().orElse(-1);
    return p.producerId() + ":" + p.producerEpoch() + ":" + p.lastSequence() + ":" + start;
  }
}
