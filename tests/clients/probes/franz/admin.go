package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func administer(client *kgo.Client) {
	defer client.Close()
	admin := kadm.NewClient(client)
	serve(func(words []string) ([]any, error) {
		return answer(admin, words[0], append(words[1:], "")[0], words[min(2, len(words)):])
	})
}

// serve prints one line for each request.
func serve(handle func(words []string) ([]any, error)) {
	eachLine(func(words []string) {
		reply, err := handle(words)
		var refusal *kerr.Error
		if errors.As(err, &refusal) {
			log.Print(err)
			fmt.Println("error", refusal.Code)
			return
		}
		check(err)
		fmt.Println(append([]any{"ok"}, reply...)...)
	})
}

func answer(admin *kadm.Client, verb, name string, rest []string) (reply []any, err error) {
	ctx := context.Background()
	switch verb {
	case "create":
		configs := map[string]*string{}
		for _, config := range rest[1:] {
			key, value, _ := strings.Cut(config, "=")
			configs[key] = &value
		}
		_, err = admin.CreateTopic(ctx, int32(integer(rest[0])), -1, configs, name)
	case "grow":
		err = must(admin.UpdatePartitions(ctx, int(integer(rest[0])), name)).Error()
	case "delete":
		_, err = admin.DeleteTopic(ctx, name)
	case "topics":
		for topic := range must(admin.ListTopics(ctx)) {
			reply = append(reply, topic)
		}
	case "leaders":
		topic := must(admin.ListTopics(ctx, name))[name]
		for _, partition := range topic.Partitions.Sorted() {
			reply = append(reply, partition.Leader)
		}
		err = topic.Err
	case "get":
		topic := must(admin.DescribeTopicConfigs(ctx, name))[0]
		for _, config := range topic.Configs {
			if config.Key == rest[0] {
				reply = append(reply, config.MaybeValue())
			}
		}
		err = topic.Err
	case "set":
		change := []kadm.AlterConfig{{Op: kadm.SetConfig, Name: rest[0], Value: &rest[1]}}
		err = must(admin.AlterTopicConfigs(ctx, change, name))[0].Err
	case "truncate":
		var before kadm.Offsets
		before.AddOffset(name, 0, integer(rest[0]), -1)
		deleted := must(admin.DeleteRecords(ctx, before))[name][0]
		return []any{deleted.LowWatermark}, deleted.Err
	case "offset":
		found := must(listOffsets(ctx, admin, name, integer(rest[0])))[name][0]
		return []any{found.Offset}, found.Err
	case "stable":
		found := must(admin.ListCommittedOffsets(ctx, name))[name][0]
		return []any{found.Offset}, found.Err
	case "groups":
		for group := range must(admin.ListGroups(ctx)) {
			reply = append(reply, group)
		}
	case "members":
		group := must(admin.DescribeGroups(ctx, name))[name]
		for _, member := range group.Members {
			if assigned, ok := member.Assigned.AsConsumer(); ok {
				reply = append(reply, len(assigned.Topics[0].Partitions))
			}
		}
		err = group.Err
	case "committed":
		offsets, err := admin.FetchOffsets(ctx, name)
		return []any{offsets[rest[0]][0].At}, cmp.Or(err, offsets.Error())
	case "delete-group":
		_, err = admin.DeleteGroup(ctx, name)
	default:
		panic("unknown request " + verb)
	}
	return reply, err
}

func listOffsets(ctx context.Context, admin *kadm.Client, topic string, time int64) (kadm.ListedOffsets, error) {
	switch time {
	case -2:
		return admin.ListStartOffsets(ctx, topic)
	case -1:
		return admin.ListEndOffsets(ctx, topic)
	}
	return admin.ListOffsetsAfterMilli(ctx, time, topic)
}
