"""Edits a Parquet file's footer, to make layouts that pyarrow reads but no longer writes.

A struct is {field id: (Thrift type, value)}, and a list is (item type, items).
"""

import io

BYTE, I32, BINARY, LIST, STRUCT = 3, 5, 8, 9, 12


def read_varint(stream):
    byte = stream.read(1)[0]
    return byte if byte < 128 else (byte & 127) | read_varint(stream) << 7


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def decode(stream, kind):
    if kind == STRUCT:
        fields, number = {}, 0
        while head := stream.read(1)[0]:
            number = number + (head >> 4) if head >> 4 else read_varint(stream) // 2
            fields[number] = (head & 15, decode(stream, head & 15))
        return fields
    if kind == LIST:
        head = stream.read(1)[0]
        count = read_varint(stream) if head >> 4 == 15 else head >> 4
        return head & 15, [decode(stream, head & 15) for _ in range(count)]
    if kind == BINARY:
        return stream.read(read_varint(stream))
    if kind <= BYTE:
        return stream.read(kind == BYTE)
    return read_varint(stream) // 2


def encode(kind, value):
    if kind == STRUCT:
        fields = sorted(value.items())
        return b"".join(bytes([k]) + varint(2 * n) + encode(k, v) for n, (k, v) in fields) + b"\0"
    if kind == LIST:
        items = b"".join(encode(value[0], item) for item in value[1])
        return bytes([0xF0 | value[0]]) + varint(len(value[1])) + items
    if kind == BINARY:
        return varint(len(value)) + value
    return value if kind <= BYTE else varint(2 * value)


def edit_footer(path, change):
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = decode(io.BytesIO(data[start:]), STRUCT)
    change(footer)
    edited = encode(STRUCT, footer)
    path.write_bytes(data[:start] + edited + len(edited).to_bytes(4, "little") + b"PAR1")
