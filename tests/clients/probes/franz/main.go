// The probe for franz-go. ../README.md has its language.
package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	role, bootstrap := os.Args[1], os.Args[2]
	options := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(bootstrap, ",")...),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)),
	}
	if role == "admin" {
		administer(must(kgo.NewClient(options...)))
		return
	}
	security, settings := login(os.Args[4:])
	options = append(options, security...)
	for _, setting := range settings {
		// franz-go has an option only for turning that off.
		if setting != "enable.idempotence=true" {
			options = append(options, option(setting))
		}
	}
	switch topic := os.Args[3]; role {
	case "produce":
		produce(topic, options)
	case "consume":
		consume(topic, options)
	case "transact":
		namesGroup := func(setting string) bool { return strings.HasPrefix(setting, "group.id=") }
		transact(topic, options, slices.ContainsFunc(os.Args[4:], namesGroup))
	default:
		panic("unknown role " + role)
	}
}

// option translates one of Kafka's settings.
func option(setting string) kgo.Opt {
	name, value, _ := strings.Cut(setting, "=")
	switch name {
	case "compression.type":
		return kgo.ProducerBatchCompression(map[string]kgo.CompressionCodec{
			"none":   kgo.NoCompression(),
			"gzip":   kgo.GzipCompression(),
			"snappy": kgo.SnappyCompression(),
			"lz4":    kgo.Lz4Compression(),
			"zstd":   kgo.ZstdCompression(),
		}[value])
	case "group.id":
		return kgo.ConsumerGroup(value)
	case "group.instance.id":
		return kgo.InstanceID(value)
	case "heartbeat.interval.ms":
		return kgo.HeartbeatInterval(time.Duration(integer(value)) * time.Millisecond)
	case "isolation.level":
		return kgo.FetchIsolationLevel(map[string]kgo.IsolationLevel{
			"read_committed":   kgo.ReadCommitted(),
			"read_uncommitted": kgo.ReadUncommitted(),
		}[value])
	case "transactional.id":
		return kgo.TransactionalID(value)
	case "transaction.timeout.ms":
		return kgo.TransactionTimeout(time.Duration(integer(value)) * time.Millisecond)
	case "partition.assignment.strategy":
		return kgo.Balancers(map[string]kgo.GroupBalancer{
			"range":              kgo.RangeBalancer(),
			"cooperative-sticky": kgo.CooperativeStickyBalancer(),
		}[value])
	}
	panic("unknown setting " + name)
}

func produce(topic string, options []kgo.Opt) {
	client := must(kgo.NewClient(options...))
	defer client.Close()
	eachLine(func(words []string) {
		client.Produce(context.Background(), parseRecord(topic, words), func(record *kgo.Record, err error) {
			printRecord(must(record, err))
		})
	})
	check(client.Flush(context.Background()))
}

func consume(topic string, options []kgo.Opt) {
	type partitions = map[string][]int32
	report := func(event string, changed partitions) {
		fmt.Println(event, strings.Trim(fmt.Sprint(changed[topic]), "[]"))
	}
	client := must(kgo.NewClient(append(options,
		kgo.ConsumeTopics(topic),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, changed partitions) {
			report("assigned", changed)
		}),
		kgo.OnPartitionsLost(func(_ context.Context, _ *kgo.Client, changed partitions) {
			report("revoked", changed)
		}),
		// This replaces the default callback, so it has to commit in its place.
		kgo.OnPartitionsRevoked(func(ctx context.Context, client *kgo.Client, changed partitions) {
			if err := client.CommitUncommittedOffsets(ctx); err != nil {
				log.Print(err)
			}
			report("revoked", changed)
		}),
	)...))
	defer client.Close()

	reading, inputEnded := context.WithCancel(context.Background())
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		inputEnded()
	}()
	for reading.Err() == nil {
		fetches := client.PollFetches(reading)
		fetches.EachRecord(printRecord)
		if reading.Err() == nil {
			check(fetches.Err())
		}
	}
}

func parseRecord(topic string, words []string) *kgo.Record {
	record := &kgo.Record{
		Topic:     topic,
		Timestamp: time.UnixMilli(integer(words[0])),
		Key:       fromWord(words[1]),
		Value:     fromWord(words[2]),
	}
	for i := 3; i < len(words); i += 2 {
		header := kgo.RecordHeader{Key: string(fromWord(words[i])), Value: fromWord(words[i+1])}
		record.Headers = append(record.Headers, header)
	}
	return record
}

func printRecord(record *kgo.Record) {
	words := []any{"record", record.Partition, record.Offset, record.Timestamp.UnixMilli()}
	words = append(words, toWord(record.Key), toWord(record.Value))
	for _, header := range record.Headers {
		words = append(words, toWord([]byte(header.Key)), toWord(header.Value))
	}
	fmt.Println(words...)
}

func eachLine(handle func(words []string)) {
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		handle(strings.Fields(lines.Text()))
	}
	check(lines.Err())
}

func toWord(data []byte) string {
	if data == nil {
		return "-"
	}
	return "x" + hex.EncodeToString(data)
}

func fromWord(word string) []byte {
	if word == "-" {
		return nil
	}
	return must(hex.AppendDecode([]byte{}, []byte(word[1:])))
}

func integer(word string) int64 {
	return must(strconv.ParseInt(word, 10, 64))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
