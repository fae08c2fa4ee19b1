"""Aravis's fake GigE camera on 127.0.0.1, serving blocks from a .npy file. Run it in a network namespace of its own.

It stands still, like a stopped belt, until a line on stdin says `send FIRST END`; block numbers go round the file.
`lose SHARE` drops that share of packets. It prints `ready`, and `sent` after each `send`.

The fake cannot mark a block as carrying chunks. So with an encoder it sends each block one line taller, with the chunks
in that line, to a relay here that mends the block's header and passes every packet on.
"""

import argparse
import ctypes as c
import socket
import struct
import sys
import tempfile
import threading
import time

import numpy as np

WIDTH, HEIGHT, SENSOR_WIDTH, ACQUIRING, FORMAT, PERIOD_US, TRIGGERED = 0x100, 0x104, 0x11C, 0x124, 0x128, 0x138, 0x300
STREAM_PORT, PACKET_SIZE, ASKED_TO_ACQUIRE, SHOWN_HEIGHT, COUNT = 0xD00, 0xD04, 0x400, 0x404, 0x408
FORMATS = {"Mono8": 0x01080001, "RGB8": 0x02180014}
COUNTER = "<Length>4</Length><AccessMode>RO</AccessMode><Sign>Unsigned</Sign><Endianess>BigEndian</Endianess>"
ENCODER_XML = f"""
<Boolean Name="ChunkModeActive"><Value>1</Value></Boolean>
<Port Name="EncoderChunk"><ChunkID>e0</ChunkID></Port>
<IntReg Name="ChunkEncoderValue"><Address>0</Address><pPort>EncoderChunk</pPort>{COUNTER}</IntReg>
<IntReg Name="EncoderValue"><Address>{COUNT}</Address><pPort>Device</pPort>{COUNTER}</IntReg>
</RegisterDescription>"""

aravis = c.CDLL("libaravis-0.8.so.0")
FillPattern = c.CFUNCTYPE(None, c.c_void_p, c.c_void_p, c.c_uint32, c.c_uint32, c.c_uint32)


def call(name, *arguments, result=c.c_void_p):
    function = getattr(aravis, name)
    function.restype = result
    answer = function(*arguments)
    return c.c_void_p(answer) if result is c.c_void_p else answer


class Fake:
    def __init__(self, args):
        self.args, self.blocks = args, np.load(args.blocks, mmap_mode="r")
        self.next = self.end = 0
        self.started_ns = time.monotonic_ns()
        with tempfile.NamedTemporaryFile("w") as xml:
            print(self.genicam(), file=xml, flush=True)
            self.server = call("arv_gv_fake_camera_new_full", b"127.0.0.1", b"GV01", xml.name.encode())
        self.camera = call("arv_gv_fake_camera_get_fake_camera", self.server)
        self.write({TRIGGERED: 1, SENSOR_WIDTH: 8192, PERIOD_US: round(args.period_s * 1e6)})
        height, width = self.blocks.shape[1:3] if args.format else (512, 512)
        self.write({WIDTH: width, HEIGHT: height + bool(args.counts_per_line), SHOWN_HEIGHT: height})
        self.write({FORMAT: FORMATS[args.format or "Mono8"], PACKET_SIZE: args.packet_size})
        call("arv_fake_camera_set_fill_pattern", self.camera, blank := FillPattern(lambda *_: None), None)
        spare = call("arv_buffer_new", c.c_size_t(1 << 24), None)
        for _ in range(args.first_id - 1):  # the only way to move the block id on
            call("arv_fake_camera_fill_buffer", self.camera, spare, None)
        self.pattern = FillPattern(self.fill)
        call("arv_fake_camera_set_fill_pattern", self.camera, self.pattern, None)
        del blank
        if args.counts_per_line:
            self.write({COUNT: self.count(0)})
            threading.Thread(target=self.relay, daemon=True).start()

    def genicam(self):
        plain, size = call("arv_fake_camera_new", b"1"), c.c_size_t()
        xml = c.string_at(call("arv_fake_camera_get_genicam_xml", plain, c.byref(size)), size.value).decode()
        if not self.args.counts_per_line:
            return xml
        xml = xml.replace(f">{ACQUIRING:#x}<", f">{ASKED_TO_ACQUIRE}<").replace(f">{HEIGHT:#x}<", f">{SHOWN_HEIGHT}<")
        return xml.replace("WIDTH * HEIGHT", "WIDTH * (HEIGHT + 1)").replace("</RegisterDescription>", ENCODER_XML)

    def write(self, registers):
        for address, value in registers.items():
            call("arv_fake_camera_write_register", self.camera, address, c.c_uint32(value))

    def read(self, address):
        call("arv_fake_camera_read_register", self.camera, address, c.byref(value := c.c_uint32()))
        return value.value

    def count(self, block, lines=0):
        return (self.args.first_count + (block * self.blocks.shape[1] + lines) * self.args.counts_per_line) % (1 << 32)

    def fill(self, buffer, *_):
        buffer, content = c.c_void_p(buffer), self.blocks[self.next % len(self.blocks)].tobytes()
        if self.args.counts_per_line:
            filler = len(content) // self.blocks.shape[1] - 28
            tags = (1, len(content), 2, filler, self.count(self.next), 0xE0, 4)
            content += struct.pack(f">2I{filler}x5I", *tags)
        assert len(content) == call("arv_fake_camera_get_payload", self.camera, result=c.c_size_t)
        c.memmove(call("arv_buffer_get_data", buffer, None), content, len(content))
        call("arv_buffer_set_timestamp", buffer, c.c_uint64(time.monotonic_ns() - self.started_ns))
        self.next += 1
        self.write({COUNT: self.count(self.next, self.args.overrun_lines)})
        if self.next == self.end:
            self.write({TRIGGERED: 1})
            print("sent", flush=True)

    def relay(self):
        with socket.socket(type=socket.SOCK_DGRAM) as relay:
            relay.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 << 20)
            relay.bind(("127.0.0.1", 0))
            relay.settimeout(0.01)
            own, port, packet = relay.getsockname()[1], 0, bytearray(1 << 16)
            while True:
                try:
                    size = relay.recv_into(packet)
                except TimeoutError:
                    if (asked := self.read(ASKED_TO_ACQUIRE)) and (told := self.read(STREAM_PORT)) != own:
                        port = told
                        self.write({STREAM_PORT: own})
                    self.write({ACQUIRING: asked})
                    continue
                if packet[4] == 1:  # a leader
                    packet[10] |= 0x40
                    struct.pack_into(">I", packet, 28, self.blocks.shape[1])
                relay.sendto(memoryview(packet)[:size], ("127.0.0.1", port))

    def obey(self, word, *numbers):
        if word == "send":
            self.next, self.end = map(int, numbers)
            self.write({TRIGGERED: 0})
        else:
            share = c.c_double(float(numbers[0]))
            c.CDLL("libgobject-2.0.so.0").g_object_set(self.server, b"gvsp-lost-ratio", share, None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("blocks")
    parser.add_argument("--format", choices=FORMATS, help="without it, the size and format must be set as features")
    parser.add_argument("--period-s", type=float, default=0.04)
    parser.add_argument("--packet-size", type=int, default=8000)
    parser.add_argument("--first-id", type=int, default=1)
    parser.add_argument("--counts-per-line", type=int, default=0, help="default: no encoder")
    parser.add_argument("--first-count", type=int, default=0)
    parser.add_argument("--overrun-lines", type=int, default=0, help="how far past a block's end the belt stops")
    fake = Fake(parser.parse_args())
    print("ready", flush=True)
    for line in sys.stdin:
        fake.obey(*line.split())


if __name__ == "__main__":
    main()
