"""The broker refuses what is past the protocol's limits, and goes on serving."""

import msgpack
import zmq


def test_oversized_messages(cluster):
    client = cluster.serve()
    status = {"v": 1, "id": 1, "op": "status"}
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 60_000
        socket.connect(cluster.endpoint)
        socket.send(msgpack.packb(status | {"padding": "x" * (64 << 10)}))
        assert "limited to 64 KiB" in msgpack.unpackb(socket.recv())["error"]["message"]

        with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as events:
            socket.send_multipart([msgpack.packb(status), bytes(3 << 20)])
            assert events.poll(60_000)
    assert client.status()["store_bytes"] >= 0
