package main

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A transactor has a session only if it is in a group.
type transactor struct {
	client  *kgo.Client
	session *kgo.GroupTransactSession
}

func transact(topic string, options []kgo.Opt, inGroup bool) {
	var t transactor
	if inGroup {
		t.session = must(kgo.NewGroupTransactSession(append(options, kgo.ConsumeTopics(topic))...))
		t.client = t.session.Client()
	} else {
		t.client = must(kgo.NewClient(options...))
	}
	defer t.client.Close()
	serve(t.answer)
}

func (t transactor) answer(words []string) ([]any, error) {
	ctx := context.Background()
	switch words[0] {
	case "begin":
		if t.session != nil {
			return nil, t.session.Begin()
		}
		return nil, t.client.BeginTransaction()
	case "commit":
		return nil, t.end(ctx, kgo.TryCommit)
	case "abort":
		return nil, t.end(ctx, kgo.TryAbort)
	case "send":
		record := parseRecord(words[1], words[2:])
		err := t.client.ProduceSync(ctx, record).FirstErr()
		return []any{record.Partition, record.Offset}, err
	case "copy":
		return nil, t.copy(ctx, words[1], integer(words[2]))
	}
	panic("unknown request " + words[0])
}

func (t transactor) copy(ctx context.Context, topic string, count int64) error {
	for count > 0 {
		fetches := t.session.PollRecords(ctx, int(count))
		check(fetches.Err())
		for _, record := range fetches.Records() {
			copied := &kgo.Record{Topic: topic, Key: record.Key, Value: record.Value}
			if err := t.session.ProduceSync(ctx, copied).FirstErr(); err != nil {
				return err
			}
			count--
		}
	}
	return nil
}

func (t transactor) end(ctx context.Context, how kgo.TransactionEndTry) error {
	if t.session == nil {
		return t.client.EndTransaction(ctx, how)
	}
	committed, err := t.session.End(ctx, how)
	if err == nil && committed != bool(how) {
		return errors.New("the session has aborted instead of committing")
	}
	return err
}
