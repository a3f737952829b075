package interop

import (
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func TestConsumeDrainsAWorkQueueInOrder(t *testing.T) {
	c := connect(t)
	stream := c.filledStream(1000, jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
	consumer := must(stream.CreateConsumer(c.ctx, jetstream.ConsumerConfig{Durable: "worker"}))
	received := make(chan jetstream.Msg, 1000)
	defer must(consumer.Consume(func(message jetstream.Msg) { received <- message }, jetstream.PullMaxBytes(8192))).Stop()
	for number := 1; number <= 1000; number++ {
		message := receive(c, received)
		c.equal(string(message.Data()), strconv.Itoa(number))
		check(message.Ack())
	}
	c.eventually(func() bool { return must(stream.Info(c.ctx)).State.Msgs == 0 })
}

func TestANakComesBackAndATermDoesNot(t *testing.T) {
	c := connect(t)
	stream := c.filledStream(2, jetstream.StreamConfig{})
	consumer := must(stream.CreateConsumer(c.ctx, jetstream.ConsumerConfig{Durable: "worker", AckWait: time.Hour}))
	batch := must(consumer.Fetch(2, jetstream.FetchMaxWait(patience)))
	check(receive(c, batch.Messages()).NakWithDelay(50 * time.Millisecond))
	check(receive(c, batch.Messages()).TermWithReason("malformed"))
	again := must(consumer.Next(jetstream.FetchMaxWait(patience)))
	c.equal(string(again.Data()), "1")
	c.equal(must(again.Metadata()).NumDelivered, uint64(2))
	check(again.DoubleAck(c.ctx))

	empty := must(consumer.FetchNoWait(1))
	c.equal(receive(c, empty.Messages()), nil)
	check(empty.Error())
	info := must(consumer.Info(c.ctx))
	c.equal([]uint64{info.AckFloor.Stream, uint64(info.NumAckPending)}, []uint64{2, 0})
	c.equal(must(stream.PauseConsumer(c.ctx, "worker", time.Now().Add(time.Hour))).Paused, true)
	check(stream.DeleteConsumer(c.ctx, "worker"))
	c.fails(errorOf(consumer.Info(c.ctx)), jetstream.ErrConsumerNotFound)
}

func TestAnOrderedConsumerOutlivesItsDeletion(t *testing.T) {
	c := connect(t)
	stream := c.filledStream(100, jetstream.StreamConfig{})
	consumer := must(stream.OrderedConsumer(c.ctx, jetstream.OrderedConsumerConfig{}))
	messages := must(consumer.Messages(jetstream.PullMaxMessages(10), jetstream.PullHeartbeat(time.Second)))
	defer messages.Stop()
	for number := 1; number <= 100; number++ {
		c.equal(string(must(messages.Next(jetstream.NextContext(c.ctx))).Data()), strconv.Itoa(number))
	}
	check(stream.DeleteConsumer(c.ctx, consumer.CachedInfo().Name))
	must(c.js.Publish(c.ctx, c.subject("a"), []byte("101")))
	c.equal(string(must(messages.Next(jetstream.NextContext(c.ctx))).Data()), "101")
}

func TestAPinnedClientGetsThePin(t *testing.T) {
	c := connect(t)
	consumer := must(c.filledStream(1, jetstream.StreamConfig{}).CreateConsumer(c.ctx, jetstream.ConsumerConfig{
		Durable: "worker", PriorityPolicy: jetstream.PriorityPolicyPinned, PriorityGroups: []string{"jobs"},
	}))
	message := must(consumer.Next(jetstream.FetchPriorityGroup("jobs"), jetstream.FetchMaxWait(patience)))
	pin := message.Headers().Get("Nats-Pin-Id")
	c.equal(pin == "", false)
	c.equal(must(consumer.Info(c.ctx)).PriorityGroups[0].PinnedClientID, pin)
}

func TestTheOlderInterfacePushesAndPulls(t *testing.T) {
	c := connect(t)
	c.filledStream(100, jetstream.StreamConfig{})
	js := must(c.nc.JetStream(nats.MaxWait(patience)))
	pushed := must(js.SubscribeSync(c.subject("a"), nats.Durable("pushed"), nats.MaxAckPending(10),
		nats.EnableFlowControl(), nats.IdleHeartbeat(patience)))
	for number := 1; number <= 100; number++ {
		message := must(pushed.NextMsg(patience))
		c.equal(string(message.Data), strconv.Itoa(number))
		check(message.Ack())
	}
	pulled := must(js.PullSubscribe(c.subject("a"), "pulled", nats.StartSequence(99)))
	c.equal(string(must(pulled.Fetch(1))[0].Data), "99")
}
