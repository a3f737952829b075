"""Run by python.check.ts, which starts the server that SERVER_URL names."""

import asyncio
import os
import unittest

import nats
import nats.errors
import nats.micro
from nats.js import api, errors

SERVER_URL = os.environ["SERVER_URL"]
REPLICAS = int(os.environ["REPLICAS"])
PATIENCE = 30


async def eventually(probe):
    """For direct gets, which a replica that is a moment behind may answer."""

    async def poll():
        while True:
            try:
                if found := await probe():
                    return found
            except errors.NotFoundError:
                pass
            await asyncio.sleep(0.02)

    return await asyncio.wait_for(poll(), PATIENCE)


class ClientTest(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        asyncio.get_running_loop().set_debug(False)
        self.nc = await nats.connect(SERVER_URL, allow_reconnect=False, connect_timeout=PATIENCE)
        self.addAsyncCleanup(self.nc.close)
        self.js = self.nc.jetstream(timeout=PATIENCE)

    async def filled_stream(self, name, count, **config):
        await self.js.add_stream(name=name, subjects=[f"{name}.*"], num_replicas=REPLICAS, **config)
        for number in range(1, count + 1):
            await self.js.publish(f"{name}.a", b"%d" % number)

    async def test_requests_carry_headers_and_fail_fast_without_a_responder(self):
        async def echo(message):
            await self.nc.publish(message.reply, message.data.upper(), headers=message.headers)

        await self.nc.subscribe("echo.*", queue="workers", cb=echo)
        reply = await self.nc.request("echo.a", b"hello", timeout=PATIENCE, headers={"Trace": "7"})
        self.assertEqual((reply.data, reply.headers), (b"HELLO", {"Trace": "7"}))
        with self.assertRaises(nats.errors.NoRespondersError):
            await self.nc.request("nobody", timeout=PATIENCE)

    async def test_a_stream_deduplicates_and_is_managed(self):
        await self.filled_stream("managed", 3)
        acks = [await self.js.publish("managed.b", b"once", headers={"Nats-Msg-Id": "x"}) for _ in range(2)]
        self.assertEqual([(ack.seq, bool(ack.duplicate)) for ack in acks], [(4, False), (4, True)])
        with self.assertRaises(errors.BadRequestError) as refused:
            await self.js.publish("managed.b", headers={"Nats-Expected-Last-Sequence": "1"})
        self.assertEqual(refused.exception.err_code, 10071)
        self.assertEqual((await self.js.get_last_msg("managed", "managed.a")).data, b"3")
        self.assertEqual(await self.js.find_stream_name_by_subject("managed.b"), "managed")

        config = (await self.js.stream_info("managed")).config
        updated = await self.js.update_stream(config.evolve(max_msgs=3))
        self.assertEqual((updated.config.num_replicas, updated.state.first_seq), (REPLICAS, 2))
        await self.js.delete_msg("managed", 4)
        await self.js.purge_stream("managed", keep=1)
        listed = {info.config.name: info.state.messages for info in await self.js.streams_info()}
        self.assertEqual(listed["managed"], 1)
        await self.js.delete_stream("managed")
        with self.assertRaises(errors.NotFoundError):
            await self.js.stream_info("managed")

    async def test_a_pull_consumer_drains_a_work_queue_and_gets_a_nak_again(self):
        await self.filled_stream("work", 3, retention=api.RetentionPolicy.WORK_QUEUE)
        subscription = await self.js.pull_subscribe("work.*", "worker")
        first, *others = await subscription.fetch(3, timeout=PATIENCE)
        self.assertEqual([message.data for message in (first, *others)], [b"1", b"2", b"3"])
        for message in others:
            await message.ack_sync(timeout=PATIENCE)
        await first.nak()
        [again] = await subscription.fetch(1, timeout=PATIENCE)
        self.assertEqual((again.data, again.metadata.num_delivered), (b"1", 2))
        await again.ack_sync(timeout=PATIENCE)
        with self.assertRaises(asyncio.TimeoutError):
            await subscription.fetch(5, timeout=0.2)
        self.assertEqual((await self.js.stream_info("work")).state.messages, 0)

    async def test_push_consumers_deliver_in_order(self):
        await self.filled_stream("pushed", 20)
        for options in ({"durable": "reader"}, {"ordered_consumer": True}):
            subscription = await self.js.subscribe("pushed.*", **options)
            messages = [await subscription.next_msg(timeout=PATIENCE) for _ in range(20)]
            self.assertEqual([int(message.data) for message in messages], list(range(1, 21)))
            self.assertEqual(messages[-1].metadata.num_pending, 0)
        self.assertEqual((await self.js.consumer_info("pushed", "reader")).num_ack_pending, 20)

    async def test_a_bucket_keeps_revisions_and_tells_watchers(self):
        bucket = await self.js.create_key_value(bucket="settings", history=5, replicas=REPLICAS)
        revision = await bucket.create("colour", b"red")
        await bucket.update("colour", b"blue", last=revision)
        with self.assertRaises(errors.KeyWrongLastSequenceError):
            await bucket.update("colour", b"green", last=revision)
        self.assertEqual((await eventually(lambda: bucket.get("colour", revision=2))).value, b"blue")
        self.assertEqual([entry.value for entry in await bucket.history("colour")], [b"red", b"blue"])

        watcher = await bucket.watchall()
        self.assertEqual((await watcher.updates(PATIENCE)).value, b"blue")
        self.assertIsNone(await watcher.updates(PATIENCE))
        await bucket.delete("colour")
        self.assertEqual((await watcher.updates(PATIENCE)).operation, "DEL")
        await bucket.put("size", b"large")
        self.assertEqual(await bucket.keys(), ["size"])

    async def test_an_object_of_many_chunks_comes_back_whole(self):
        store = await self.js.create_object_store("files", config=api.ObjectStoreConfig(replicas=REPLICAS))
        content = os.urandom(1_500_000)
        self.assertGreater((await store.put("report", content)).chunks, 1)
        self.assertTrue((await eventually(lambda: store.get("report"))).data == content)
        self.assertEqual([info.name for info in await store.list()], ["report"])
        await store.delete("report")
        self.assertEqual((await self.js.stream_info("OBJ_files")).state.messages, 1)

    async def test_a_service_answers_and_is_discovered(self):
        async def double(request):
            await request.respond(request.data * 2)

        service = await nats.micro.add_service(self.nc, name="doubler", version="1.0.0")
        await service.add_endpoint(name="double", handler=double)
        self.assertEqual((await self.nc.request("double", b"ab", timeout=PATIENCE)).data, b"abab")
        self.assertIn(service.id.encode(), (await self.nc.request("$SRV.PING.doubler", timeout=PATIENCE)).data)
        await service.stop()
