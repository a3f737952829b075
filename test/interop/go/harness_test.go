// Run by go.check.ts, which starts the server that SERVER_URL names.
package interop

import (
	"context"
	"errors"
	"os"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const patience = 30 * time.Second

type client struct {
	*testing.T
	ctx      context.Context
	nc       *nats.Conn
	js       jetstream.JetStream
	replicas int
}

func connect(t *testing.T) client {
	url := os.Getenv("SERVER_URL")
	replicas, err := strconv.Atoi(os.Getenv("REPLICAS"))
	if url == "" || err != nil {
		t.Fatal("run these tests with npm run test:interop")
	}
	t.Parallel()
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	t.Cleanup(cancel)
	nc := must(nats.Connect(url, nats.NoReconnect(), nats.Timeout(patience)))
	t.Cleanup(nc.Close)
	return client{t, ctx, nc, must(jetstream.New(nc, jetstream.WithDefaultTimeout(patience))), replicas}
}

// filledStream has the test's name, and holds "1", "2" and so on under the subject NAME.a.
func (c client) filledStream(count int, config jetstream.StreamConfig) jetstream.Stream {
	config.Name, config.Subjects, config.Replicas = c.Name(), []string{c.subject("*")}, c.replicas
	stream := must(c.js.CreateStream(c.ctx, config))
	// On a slow machine a create is answered before the election ends, and the client's retries would reorder the publishes.
	c.eventually(func() bool { return errorOf(stream.Info(c.ctx)) == nil })
	var acks []jetstream.PubAckFuture
	for number := 1; number <= count; number++ {
		payload := []byte(strconv.Itoa(number))
		acks = append(acks, must(c.js.PublishAsync(c.subject("a"), payload, jetstream.WithRetryAttempts(0))))
	}
	for index, ack := range acks {
		select {
		case stored := <-ack.Ok():
			c.equal(stored.Sequence, uint64(index+1))
		case err := <-ack.Err():
			c.Fatal(err)
		case <-c.ctx.Done():
			c.Fatal("timed out")
		}
	}
	return stream
}

func (c client) subject(token string) string {
	return c.Name() + "." + token
}

func (c client) equal(got, want any) {
	c.Helper()
	if !reflect.DeepEqual(got, want) {
		c.Fatalf("got %#v, want %#v", got, want)
	}
}

func (c client) fails(got, want error) {
	c.Helper()
	if !errors.Is(got, want) {
		c.Fatalf("got the error %v, want %v", got, want)
	}
}

// eventually is for direct gets, which a replica that is a moment behind may answer, and for work in the background.
func (c client) eventually(holds func() bool) {
	c.Helper()
	for !holds() {
		if c.ctx.Err() != nil {
			c.Fatal("timed out")
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func receive[T any](c client, channel <-chan T) (value T) {
	c.Helper()
	select {
	case value = <-channel:
	case <-c.ctx.Done():
		c.Fatal("timed out")
	}
	return value
}

// must panics, since Go cannot pass the test beside a call's two results.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errorOf[T any](_ T, err error) error {
	return err
}
