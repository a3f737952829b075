package interop

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

func TestAStreamIsManaged(t *testing.T) {
	c := connect(t)
	stream := c.filledStream(10, jetstream.StreamConfig{})
	config := stream.CachedInfo().Config
	c.equal(config.Replicas, c.replicas)
	c.equal(must(c.js.StreamNameBySubject(c.ctx, c.subject("a"))), c.Name())
	config.MaxMsgs = 8
	c.fails(errorOf(c.js.CreateStream(c.ctx, config)), jetstream.ErrStreamNameAlreadyInUse)
	c.equal(must(c.js.UpdateStream(c.ctx, config)).CachedInfo().State.FirstSeq, uint64(3))

	c.equal(string(must(stream.GetMsg(c.ctx, 5)).Data), "5")
	check(stream.SecureDeleteMsg(c.ctx, 5))
	c.fails(errorOf(stream.GetMsg(c.ctx, 5)), jetstream.ErrMsgNotFound)
	c.equal(must(stream.Info(c.ctx, jetstream.WithDeletedDetails(true))).State.Deleted, []uint64{5})
	check(stream.Purge(c.ctx, jetstream.WithPurgeKeep(2)))
	subjects := must(stream.Info(c.ctx, jetstream.WithSubjectFilter(">"))).State.Subjects
	c.equal(subjects, map[string]uint64{c.subject("a"): 2})
	check(c.js.DeleteStream(c.ctx, c.Name()))
	c.fails(errorOf(c.js.Stream(c.ctx, c.Name())), jetstream.ErrStreamNotFound)
}

func TestPublishesAreDeduplicatedCheckedAndExpired(t *testing.T) {
	c := connect(t)
	stream := c.filledStream(0, jetstream.StreamConfig{AllowMsgTTL: true})
	publish := func(options ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
		return c.js.Publish(c.ctx, c.subject("a"), nil, options...)
	}
	c.equal(*must(publish(jetstream.WithMsgID("x"))), jetstream.PubAck{Stream: c.Name(), Sequence: 1})
	c.equal(*must(publish(jetstream.WithMsgID("x"))), jetstream.PubAck{Stream: c.Name(), Sequence: 1, Duplicate: true})
	wrongSequence := &jetstream.APIError{ErrorCode: jetstream.JSErrCodeStreamWrongLastSequence}
	c.fails(errorOf(publish(jetstream.WithExpectLastSequence(7))), wrongSequence)
	c.equal(must(publish(jetstream.WithMsgTTL(time.Second))).Sequence, uint64(2))
	c.eventually(func() bool { return must(stream.Info(c.ctx)).State.Msgs == 1 })
}

func TestAMirrorAndASourceCatchUp(t *testing.T) {
	c := connect(t)
	c.filledStream(50, jetstream.StreamConfig{})
	origin := &jetstream.StreamSource{Name: c.Name()}
	for _, config := range []jetstream.StreamConfig{
		{Name: "mirrored", Replicas: c.replicas, Mirror: origin},
		{Name: "sourced", Replicas: c.replicas, Sources: []*jetstream.StreamSource{origin}},
	} {
		stream := must(c.js.CreateStream(c.ctx, config))
		c.eventually(func() bool { return must(stream.Info(c.ctx)).State.Msgs == 50 })
		c.equal(string(must(stream.GetMsg(c.ctx, 50)).Data), "50")
	}
}
