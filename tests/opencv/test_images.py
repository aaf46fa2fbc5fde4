"""Images are decoded, encoded and resized as OpenCV and Pillow do it."""

import io
import itertools
import os
import struct
import subprocess
import unittest
import zlib
from pathlib import Path

try:
    import cv2
    import numpy as np
    from PIL import Image
except ImportError:
    cv2 = None

SOURCE = Path(__file__).resolve().parents[2]
PROBE = os.environ.get("LOCKSTEP_IMAGE_PROBE", SOURCE / "build/tests/image_probe")
STORED, GRAY, BGR, LABELS = range(4)
NEAREST, BILINEAR, BICUBIC, ANTIALIASED_BILINEAR, ANTIALIASED_BICUBIC = range(5)
HEIGHT, WIDTH = 37, 53

# The column and row at which each pass of an interlaced PNG starts, and its steps.
PASSES = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
PASSES += [(0, 1, 1, 2)]


def probe(data, *arguments):
    run = subprocess.run([PROBE, *map(str, arguments)], input=data, capture_output=True)
    assert run.returncode == 0 and not run.stderr, run.stderr.decode()
    return run.stdout


def sent(pixels):
    return b"%d %d %d\n" % np.atleast_3d(pixels).shape + pixels.tobytes()


def received(data):
    shape, values = data.split(b"\n", 1)
    return np.frombuffer(values, np.uint8).reshape([int(extent) for extent in shape.split()])


def noise(channels, bits=8, height=HEIGHT, width=WIDTH):
    values = np.random.default_rng(channels).integers(0, 1 << bits, (height, width, channels))
    return values.astype(np.uint8 if bits <= 8 else np.uint32)


def pillow_image(mode):
    image = Image.frombytes(mode, (WIDTH, HEIGHT), noise(len(mode)).tobytes())
    if mode.startswith("P"):
        image.putpalette(palette(8, 3))
    return image


def pillow_file(mode, kind, **options):
    file = io.BytesIO()
    pillow_image(mode).save(file, kind, **options)
    return file.getvalue()


def packed(values, bits):
    """The values' bits, the highest first."""
    return np.packbits(values.reshape(-1, 1) >> np.arange(bits)[::-1] & 1).tobytes()


def png_chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png_file(values, bits, color_type, interlaced=False, chunks=b""):
    passes = PASSES if interlaced else [(0, 0, 1, 1)]
    rows = [row for x, y, across, down in passes for row in values[y::down, x::across]]
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, bits, color_type, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + packed(row, bits) for row in rows))
    chunks = png_chunk(b"IHDR", header) + chunks + png_chunk(b"IDAT", data)
    return b"\x89PNG\r\n\x1a\n" + chunks + png_chunk(b"IEND", b"")


def srgb_profile():
    """An empty profile with the length and the two checksums by which libpng knows sRGB's."""
    white = [0xF6D6, 0x10000, 0xD32D]
    header = struct.pack(">I8x12s12x4s28x3I", 3144, b"mntrRGB XYZ ", b"acsp", *white)
    padded = (header.ljust(2709, b"\0") + b"\xff" * 232).ljust(3136, b"\0")
    return padded + bytes.fromhex("8d0de0988a5894ab")


def palette(bits, entry_bytes):
    return noise(entry_bytes, height=1, width=1 << bits).tobytes()


def bmp_file(data, bits, table=b"", compression=0, height=HEIGHT, header_bytes=40):
    if header_bytes == 12:
        header = struct.pack("<IHHHH", 12, WIDTH, height, 1, bits) + table
    else:
        header = struct.pack("<IiiHHI20x", header_bytes, WIDTH, height, 1, bits, compression)
        header = (header + table).ljust(header_bytes, b"\0")
    start = 14 + len(header)
    return b"BM" + struct.pack("<I4xI", start + len(data), start) + header + data


def bmp_rows(bits):
    return noise(4, width=(WIDTH * bits + 31) // 32).tobytes()


def bmp_runs(bits):
    """Each row has a run, six literal pixels, a skip and another run."""
    literal = b"\0\6" + (b"\1\2\3\4\5\6" if bits == 8 else b"\x12\x34\x56\0")
    rows = [bytes([9, 7 * y % 256]) + literal + b"\0\2\3\0" + bytes([20, y]) for y in range(HEIGHT)]
    return b"\0\0".join(rows) + b"\0\1"


def tiff_file(
    values, bits, photometric, extras=(), tiled=False, planar=False, order="<", big=False
):
    """With Deflate, in strips or tiles of 16 rows. `big` makes a BigTIFF."""
    samples = values.shape[2]
    blocks = []
    for plane in np.dsplit(values, samples) if planar else [values]:
        padded = np.pad(plane, [(0, 16), (0, 16), (0, 0)]) if tiled else plane
        across = 16 if tiled else WIDTH
        for y, x in itertools.product(range(0, HEIGHT, 16), range(0, WIDTH, across)):
            rows = padded[y : y + 16, x : x + across]
            if bits == 16:
                blocks.append(zlib.compress(rows.astype(order + "u2").tobytes()))
            else:
                blocks.append(zlib.compress(b"".join(packed(row, bits) for row in rows)))
    counts = [len(block) for block in blocks]
    *starts, end = itertools.accumulate(counts, initial=16)
    tags = {256: [WIDTH], 257: [HEIGHT], 258: [bits] * samples, 259: [8], 262: [photometric]}
    tags |= {277: [samples], 284: [1 + planar]} | ({338: extras} if extras else {})
    if tiled:
        tags |= {322: [16], 323: [16], 324: starts, 325: counts}
    else:
        tags |= {273: starts, 278: [16], 279: counts}
    if photometric == 3:
        tags[320] = noise(3, 16, 1, 1 << bits).ravel().tolist()

    word, word_bytes = ("Q", 8) if big else ("I", 4)
    arrays, entries = b"", b""
    for tag, numbers in sorted(tags.items()):
        value = struct.pack(f"{order}{len(numbers)}H", *numbers).ljust(word_bytes, b"\0")
        if len(value) > word_bytes:
            arrays, value = arrays + value, struct.pack(order + word, end + len(arrays))
        entries += struct.pack(f"{order}HH{word}", tag, 3, len(numbers)) + value
    version = struct.pack(order + "3H", 43, 8, 0) if big else struct.pack(order + "H", 42)
    header = (b"II" if order == "<" else b"MM") + version
    header += struct.pack(order + word, end + len(arrays))
    directory = struct.pack(order + ("Q" if big else "H"), len(tags)) + entries + bytes(word_bytes)
    return header.ljust(16, b"\0") + b"".join(blocks) + arrays + directory


class ImageTest(unittest.TestCase):
    def setUp(self):
        if not cv2:
            self.skipTest("SKIPPED, since this Python lacks cv2 or PIL. Set LOCKSTEP_OPENCV_PYTHON")

    def expect_within(self, levels, actual, expected):
        expected = np.atleast_3d(expected)
        self.assertEqual(actual.shape, expected.shape)
        self.assertLessEqual(np.abs(actual.astype(int) - expected).max(), levels)


class Decoding(ImageTest):
    def expect_opencv_pixels(self, file, *name):
        for colors, flag in [(BGR, cv2.IMREAD_COLOR), (GRAY, cv2.IMREAD_GRAYSCALE)]:
            with self.subTest(name, colors=colors):
                expected = cv2.imdecode(np.frombuffer(file, np.uint8), flag)
                self.expect_within(0, received(probe(file, "decode", colors)), expected)

    def test_jpeg(self):
        for mode, progressive in itertools.product(["L", "RGB", "CMYK"], [False, True]):
            file = pillow_file(mode, "JPEG", progressive=progressive)
            self.expect_opencv_pixels(file, mode, progressive)
        self.expect_opencv_pixels(pillow_file("RGB", "JPEG", keep_rgb=True), "not YCbCr")

    def test_jpeg_subsampling_and_restarts(self):
        for factors, interval in itertools.product([0x11, 0x21, 0x12, 0x22, 0x41], [0, 3]):
            options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factors << 16 | 0x1111]
            options += [cv2.IMWRITE_JPEG_RST_INTERVAL, interval]
            file = cv2.imencode(".jpg", noise(3), options)[1].tobytes()
            self.expect_opencv_pixels(file, factors, interval)

    def test_ycck_jpeg(self):
        file = bytearray(pillow_file("CMYK", "JPEG"))
        file[file.index(b"Adobe") + 11] = 2  # The colour transform.
        self.expect_opencv_pixels(bytes(file))

    def test_damaged_jpeg_that_pillow_and_opencv_both_decode(self):
        for options in [{}, {"restart_marker_blocks": 2}, {"progressive": True}]:
            file = pillow_file("RGB", "JPEG", **options)
            data, end = file[:-2], file[-2:]
            damaged = {"early": data[:-3] + end, "extraneous": data + b"stray" + end}
            damaged["hole"] = data[:-60] + data[-50:] + end
            damaged["changed"] = data[:-60] + b"\xfe" * 4 + data[-56:] + end
            damaged["restart"] = data[:-60] + b"\xff\xd3" + data[-60:] + end
            if "progressive" not in options:
                damaged["padded"] = data + bytes(64)
                damaged["comment"] = data[:-60] + b"\xff\xfe\x70\0" + data[-60:] + end
            for name, bad in damaged.items():
                with self.subTest(name, **options):
                    expected = np.asarray(Image.open(io.BytesIO(bad)))[..., ::-1]
                    opencv = cv2.imdecode(np.frombuffer(bad, np.uint8), cv2.IMREAD_COLOR)
                    self.expect_within(0, opencv, expected)
                    self.expect_within(0, received(probe(bad, "decode", BGR)), expected)

    def test_exif_orientation(self):
        for kind, code, order in itertools.product(["JPEG", "PNG", "WEBP"], range(10), "<>"):
            exif = b"Exif\0\0" + (b"II" if order == "<" else b"MM")
            exif += struct.pack(order + "HIHHHIH6x", 42, 8, 1, 0x112, 3, 1, code)
            self.expect_opencv_pixels(pillow_file("RGB", kind, exif=exif), kind, code, order)

    def test_png(self):
        kinds = [(0, 1, [1, 2, 4, 8, 16]), (2, 3, [8, 16]), (3, 1, [1, 2, 4, 8])]
        kinds += [(4, 2, [8, 16]), (6, 4, [8, 16])]
        transparency = {0: b"\0\1", 2: bytes(6), 3: b"\0\x80"}
        for color_type, channels, depths in kinds:
            for bits, interlaced, extras in itertools.product(depths, [False, True], [False, True]):
                chunks = png_chunk(b"gAMA", struct.pack(">I", 45455)) if extras else b""
                if color_type == 3:
                    chunks += png_chunk(b"PLTE", palette(bits, 3))
                if extras and color_type in transparency:
                    chunks += png_chunk(b"tRNS", transparency[color_type])
                file = png_file(noise(channels, bits), bits, color_type, interlaced, chunks)
                self.expect_opencv_pixels(file, color_type, bits, interlaced, extras)

    def test_gray_from_a_png_ignores_its_profile(self):
        primaries = struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
        for chunk in [
            png_chunk(b"iCCP", b"sRGB\0\0" + zlib.compress(srgb_profile(), 0)),
            png_chunk(b"cHRM", primaries),
        ]:
            file = png_file(noise(3), 8, 2, chunks=chunk)
            self.expect_opencv_pixels(file, chunk[4:8])
            with self.subTest(chunk[4:8]):
                luma = np.rint(noise(3) @ [0.299, 0.587, 0.114])
                self.expect_within(1, received(probe(file, "decode", GRAY)), luma)

    def test_labels_are_the_indices_that_pillow_gives(self):
        for bits in [1, 4, 8]:
            chunks = png_chunk(b"PLTE", palette(bits, 3)) + png_chunk(b"tRNS", b"\0")
            png = png_file(noise(1, bits), bits, 3, True, chunks)
            for file in [png, bmp_file(bmp_rows(bits), bits, palette(bits, 4))]:
                with self.subTest(file[:4], bits=bits):
                    expected = np.asarray(Image.open(io.BytesIO(file)))
                    self.expect_within(0, received(probe(file, "decode", LABELS)), expected)

    def test_webp(self):
        for mode, lossless in itertools.product(["L", "RGB", "RGBA"], [False, True]):
            self.expect_opencv_pixels(pillow_file(mode, "WEBP", lossless=lossless), mode, lossless)

    def test_bmp(self):
        for bits, height in itertools.product([1, 4, 8, 16, 24, 32], [HEIGHT, -HEIGHT]):
            table = palette(bits, 4) if bits <= 8 else b""
            self.expect_opencv_pixels(
                bmp_file(bmp_rows(bits), bits, table, 0, height), bits, height
            )
        for bits in [8, 24]:
            table = palette(bits, 3) if bits <= 8 else b""
            self.expect_opencv_pixels(bmp_file(bmp_rows(bits), bits, table, header_bytes=12), bits)

    def test_bmp_runs(self):
        for bits, compression in [(8, 1), (4, 2)]:
            file = bmp_file(bmp_runs(bits), bits, palette(bits, 4), compression)
            self.expect_opencv_pixels(file, bits)

    def test_bmp_bit_fields(self):
        for bits, header_bytes, masks in [
            (16, 40, [0xF800, 0x7E0, 0x1F]),
            (16, 40, [0x7C00, 0x3E0, 0x1F]),
            (32, 40, [0xFF0000, 0xFF00, 0xFF]),
            (32, 124, [0xFF0000, 0xFF00, 0xFF, 0xFF000000]),
            (32, 108, [0xFF000000, 0xFF0000, 0xFF00, 0xFF]),
        ]:
            table = struct.pack(f"<{len(masks)}I", *masks)
            file = bmp_file(bmp_rows(bits), bits, table, 3, header_bytes=header_bytes)
            self.expect_opencv_pixels(file, bits, header_bytes, masks)

    def test_stored_colors_are_opencvs_any_color(self):
        kinds = itertools.product(["L", "RGB"], ["JPEG", "PNG", "WEBP", "BMP"])
        for mode, kind in [*kinds, ("CMYK", "JPEG"), ("RGBA", "PNG")]:
            with self.subTest(kind, mode=mode):
                file = pillow_file(mode, kind)
                expected = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_ANYCOLOR)
                self.expect_within(0, received(probe(file, "decode", STORED)), expected)


class DecodingAsPillow(ImageTest):
    def expect_pillow_pixels(self, file, *name, like=None):
        """`like` is a file with the same pixels, for a layout that Pillow does not read well."""
        image = Image.open(io.BytesIO(like or file))
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        wanted = {BGR: np.asarray(image.convert("RGB"))[..., ::-1]}
        if image.format not in ["PNG", "WEBP"]:
            wanted[GRAY] = np.asarray(image.convert("L"))
        if image.mode == "P":
            wanted[LABELS] = np.asarray(image)
        for colors, expected in wanted.items():
            with self.subTest(name, colors=colors):
                self.expect_within(0, received(probe(file, "decode", colors)), expected)

    def test_tiff_modes_and_compressions(self):
        modes = ["1", "L", "LA", "P", "I;16", "RGB", "RGBA", "CMYK", "YCbCr"]
        kinds = [*itertools.product(modes, ["raw", "tiff_lzw"]), ("RGB", "packbits")]
        kinds += itertools.product(["L", "RGB", "CMYK", "YCbCr"], ["jpeg"])
        kinds += itertools.product(["1"], ["group3", "group4", "tiff_ccitt"])
        for mode, compression in kinds:
            file = pillow_file(mode, "TIFF", compression=compression, strip_size=1000)
            self.expect_pillow_pixels(file, mode, compression)

    def test_tiff_samples(self):
        kinds = [(0, 1, 1, []), (0, 1, 8, []), (1, 1, 2, []), (1, 1, 4, []), (3, 1, 4, [])]
        kinds += [(2, 3, 16, []), (2, 4, 8, [0]), (2, 4, 8, [1]), (2, 4, 16, [1]), (5, 4, 16, [])]
        for photometric, samples, bits, extras in kinds:
            file = tiff_file(noise(samples, bits), bits, photometric, extras)
            self.expect_pillow_pixels(file, photometric, bits, extras)

    def test_tiff_layouts(self):
        values = noise(4, 16)
        plain = tiff_file(values, 16, 2, [2])
        for tiled, planar, order in itertools.product([False, True], [False, True], "<>"):
            file = tiff_file(values, 16, 2, [2], tiled, planar, order, big=tiled != planar)
            self.expect_pillow_pixels(file, tiled, planar, order, like=plain)
        self.expect_pillow_pixels(tiff_file(noise(1, 1), 1, 0, tiled=True), "tiles of bits")

    def test_tiff_with_subsampled_chroma(self):
        file = pillow_file("YCbCr", "TIFF", compression="tiff_adobe_deflate")
        tag = struct.pack("<HHI", 530, 3, 2)
        start = file.rindex(tag + b"\1\0\1\0") + len(tag)
        self.expect_pillow_pixels(file[:start] + b"\2\0\2\0" + file[start + 4 :])

    def test_tiff_orientation(self):
        for code, mode in zip(range(1, 9), itertools.cycle(["RGB", "RGB", "YCbCr"])):
            file = pillow_file(mode, "TIFF", compression="tiff_lzw", tiffinfo={274: code})
            self.expect_pillow_pixels(file, code)

    def test_gif(self):
        for mode, interlace in itertools.product(["1", "L", "P"], [False, True]):
            self.expect_pillow_pixels(
                pillow_file(mode, "GIF", interlace=interlace), mode, interlace
            )
        self.expect_pillow_pixels(pillow_file("P", "GIF", include_color_table=True), "local")
        for options in [{}, {"transparency": 7}]:
            file = bytearray(pillow_file("P", "GIF", comment="a" * 300, **options))
            frame = file.index(struct.pack("<c4H", b",", 0, 0, WIDTH, HEIGHT))
            file[6:10] = struct.pack("<2H", WIDTH + 9, HEIGHT + 1)
            file[frame : frame + 5] = struct.pack("<xc2H", b",", 4, 3)  # With a stray byte.
            self.expect_pillow_pixels(bytes(file), "on a larger screen", options)

    def test_of_several_frames_the_first_is_taken(self):
        more = {"save_all": True, "append_images": [pillow_image("RGB").rotate(180)]}
        kinds = [("GIF", {}), ("TIFF", {}), ("PNG", {}), ("WEBP", {}), ("WEBP", {"lossless": True})]
        for kind, options in kinds:
            self.expect_pillow_pixels(pillow_file("RGB", kind, **more, **options), kind, options)


class Encoding(ImageTest):
    def test_opencv_reads_the_same_from_our_files_and_its_own(self):
        for kind, channels in itertools.product(["jpg", "png", "webp", "bmp"], [1, 3]):
            with self.subTest(kind, channels=channels):
                ours = np.frombuffer(probe(sent(noise(channels)), "encode", kind), np.uint8)
                theirs = cv2.imencode("." + kind, noise(channels))[1]
                actual, expected = (cv2.imdecode(f, cv2.IMREAD_UNCHANGED) for f in [ours, theirs])
                self.expect_within(0, np.atleast_3d(actual), expected)
                if kind in ["jpg", "bmp"]:
                    self.assertEqual(ours.tobytes(), theirs.tobytes())


class Resizing(ImageTest):
    def expect_resized(self, kind, levels, resize):
        random = np.random.default_rng(kind)
        sizes = [(240, 320, 120, 160), (240, 320, 224, 224), (240, 320, 1, 1), (1, 1, 9, 7)]
        sizes += [(240, 320, 240, 100), (240, 320, 7, 320), (90, 150, 270, 50)]
        sizes += random.integers(3, [240, 320, 300, 300], (60, 4)).tolist()
        for (height, width, *size), channels in zip(sizes, itertools.cycle([3, 1, 10])):
            top, left = random.integers(0, [241 - height, 321 - width])
            pixels = noise(channels, height=240, width=320)
            with self.subTest((height, width), size=size, channels=channels):
                actual = probe(sent(pixels), "resize", kind, top, left, height, width, *size)
                crop = pixels[top : top + height, left : left + width]
                planes = [resize(crop[:, :, c].copy(), size[::-1]) for c in range(channels)]
                self.expect_within(levels, received(actual), np.dstack(planes))

    def expect_as_opencv(self, kind, levels, flag):
        self.expect_resized(kind, levels, lambda x, size: cv2.resize(x, size, interpolation=flag))

    def test_nearest(self):
        self.expect_as_opencv(NEAREST, 0, cv2.INTER_NEAREST)

    def test_bilinear(self):
        self.expect_as_opencv(BILINEAR, 0, cv2.INTER_LINEAR)

    def test_bicubic(self):
        self.expect_as_opencv(BICUBIC, 1, cv2.INTER_CUBIC)

    def expect_as_pillow(self, kind, levels, flag):
        # Pillow rounds and clips between its passes, so their order matters. Ours is width first,
        # and Pillow 13 starts with the height if that shrinks much more.
        def resize(plane, size):
            return Image.fromarray(plane).resize((size[0], len(plane)), flag).resize(size, flag)

        self.expect_resized(kind, levels, resize)

    def test_antialiased_bilinear(self):
        self.expect_as_pillow(ANTIALIASED_BILINEAR, 0, Image.Resampling.BILINEAR)

    def test_antialiased_bicubic(self):
        self.expect_as_pillow(ANTIALIASED_BICUBIC, 0, Image.Resampling.BICUBIC)


if __name__ == "__main__":
    unittest.main()
