package interop

import (
	"bytes"
	"crypto/rand"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

func TestABucketKeepsRevisionsAndTellsWatchers(t *testing.T) {
	c := connect(t)
	config := jetstream.KeyValueConfig{Bucket: "settings", History: 5, Replicas: c.replicas}
	bucket := must(c.js.CreateKeyValue(c.ctx, config))
	revision := must(bucket.Create(c.ctx, "colour", []byte("red")))
	must(bucket.Update(c.ctx, "colour", []byte("blue"), revision))
	c.fails(errorOf(bucket.Update(c.ctx, "colour", []byte("green"), revision)), jetstream.ErrKeyExists)
	c.eventually(func() bool {
		entry, err := bucket.Get(c.ctx, "colour")
		return err == nil && string(entry.Value()) == "blue"
	})
	c.equal(len(must(bucket.History(c.ctx, "colour"))), 2)

	updates := must(bucket.WatchAll(c.ctx)).Updates()
	c.equal(string(receive(c, updates).Value()), "blue")
	c.equal(receive(c, updates), nil)
	check(bucket.Purge(c.ctx, "colour"))
	c.equal(receive(c, updates).Operation(), jetstream.KeyValuePurge)
	must(bucket.PutString(c.ctx, "size", "large"))
	c.equal(must(bucket.Keys(c.ctx)), []string{"size"})
}

func TestAWatcherSeesAKeyExpire(t *testing.T) {
	c := connect(t)
	config := jetstream.KeyValueConfig{Bucket: "leases", LimitMarkerTTL: time.Minute, Replicas: c.replicas}
	bucket := must(c.js.CreateKeyValue(c.ctx, config))
	updates := must(bucket.WatchAll(c.ctx, jetstream.UpdatesOnly())).Updates()
	must(bucket.Create(c.ctx, "lease", []byte("mine"), jetstream.KeyTTL(time.Second)))
	// On a slow machine the key may be gone before the watcher is sent it.
	for receive(c, updates).Operation() == jetstream.KeyValuePut {
	}
	c.eventually(func() bool { return errorOf(bucket.Get(c.ctx, "lease")) == jetstream.ErrKeyNotFound })
}

func TestAnObjectOfManyChunksComesBackWhole(t *testing.T) {
	c := connect(t)
	store := must(c.js.CreateObjectStore(c.ctx, jetstream.ObjectStoreConfig{Bucket: "files", Replicas: c.replicas}))
	content := make([]byte, 5<<20)
	must(rand.Read(content))
	info := must(store.PutBytes(c.ctx, "report", content))
	c.equal(info.Chunks, uint32(40))
	must(store.AddLink(c.ctx, "latest", info))
	c.eventually(func() bool {
		fetched, err := store.GetBytes(c.ctx, "latest")
		return err == nil && bytes.Equal(fetched, content)
	})
	c.equal(len(must(store.List(c.ctx))), 2)
	c.eventually(func() bool { return store.Delete(c.ctx, "report") == nil })
	c.equal(must(must(c.js.Stream(c.ctx, "OBJ_files")).Info(c.ctx)).State.Msgs, uint64(2))
}
