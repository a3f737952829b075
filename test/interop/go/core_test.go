package interop

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
)

func TestRequestsCarryHeadersAndFailFastWithoutAResponder(t *testing.T) {
	c := connect(t)
	must(c.nc.Subscribe(c.subject("*"), func(request *nats.Msg) {
		check(request.RespondMsg(&nats.Msg{Data: bytes.ToUpper(request.Data), Header: request.Header}))
	}))
	header := nats.Header{"Trace": {"7", "8"}}
	reply := must(c.nc.RequestMsg(&nats.Msg{Subject: c.subject("a"), Data: []byte("hello"), Header: header}, patience))
	c.equal(string(reply.Data), "HELLO")
	c.equal(reply.Header, header)
	c.fails(errorOf(c.nc.Request("nobody", nil, patience)), nats.ErrNoResponders)
}

func TestAQueueGroupGetsEachMessageOnce(t *testing.T) {
	c := connect(t)
	received := make(chan *nats.Msg, 200)
	for range 2 {
		must(c.nc.ChanQueueSubscribe(c.subject("a"), "workers", received))
	}
	for range 100 {
		check(c.nc.Publish(c.subject("a"), nil))
	}
	check(c.nc.FlushTimeout(patience))
	c.equal(len(received), 100)
}

func TestAServiceAnswersAndIsDiscovered(t *testing.T) {
	c := connect(t)
	service := must(micro.AddService(c.nc, micro.Config{Name: "doubler", Version: "1.0.0"}))
	check(service.AddEndpoint("double", micro.HandlerFunc(func(request micro.Request) {
		check(request.Respond(bytes.Repeat(request.Data(), 2)))
	})))
	c.equal(string(must(c.nc.Request("double", []byte("ab"), patience)).Data), "abab")
	var info micro.Info
	check(json.Unmarshal(must(c.nc.Request("$SRV.INFO.doubler", nil, patience)).Data, &info))
	c.equal(info.ID, service.Info().ID)
	check(service.Stop())
	c.fails(errorOf(c.nc.Request("double", nil, patience)), nats.ErrNoResponders)
}
