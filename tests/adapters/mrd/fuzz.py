"""Seeded fuzzing under a cap on memory and time. Any outcome but a result or a refusal fails.

python -m tests.adapters.mrd.fuzz wire|header|assembly --seconds 600
"""

import argparse
import re
import resource
import signal
import tempfile
import time
import warnings
from collections import Counter
from itertools import count
from pathlib import Path
from random import Random

import numpy as np

from adapters.mrd.header import parse_header
from adapters.mrd.io import wire
from adapters.mrd.io.files import looks_whole, open_file
from adapters.mrd.io.raw import MemoryScan
from adapters.mrd.io.wire import Kind
from adapters.mrd.limits import DEFAULT_LIMITS
from adapters.mrd.reader import read_scan
from adapters.scan import RefusedError
from recon_core.finishing import stacks_of
from recon_core.finishing.diffusion import measure_diffusion
from recon_core.finishing.flow import measure_flow
from recon_core.types import Cartesian, Result
from tests.adapters.mrd.phantoms import centre, coil_kspace, lattice, picture
from tests.adapters.mrd.scanner import at, encoding, flag, measure, noise_readouts, scan_of, space
from tests.adapters.mrd.sequences import (
    Traced,
    diffusion_table,
    epi_encoding,
    epi_shot,
    gated_cine,
    off_grid,
    off_grid_encoding,
    spiral,
    spokes,
)

MEMORY_BYTES = 2 << 30
CASE_SECONDS = 5
NUMBERS = [0, 1, 2, 3, 5, 7, 8, 15, 16, 17, 31, 32, 33, 64, 255, 4096, 32767, 65535]
TEXTS = [b"", b"-1", b"1e308", b"1e-300", b"nan", b"0.5", b"9" * 400, b"x", b"0000-00-00", b"\xff"]
TEXTS += [b"&a;", b"<x/>", b"<![CDATA[1]]>", b"25:61:00", b"separate", b"interleaved", b"1e4"]
FLOATS = [0, 1, -1, 1e-38, 3e38, np.nan, np.inf, 0.7]


def seeds():
    flat, slab = coil_kspace(picture((16, 12)), 2), coil_kspace(picture((8, 8, 8)), 2)
    plain, fast = space((12, 16)), lattice(16, 2)
    sections = {
        "subjectInformation": {"patientID": "7", "patientBirthdate": "1970-01-02"},
        "studyInformation": {"studyTime": "10:11:12"},
        "measurementInformation": {"measurementID": "1", "relativeTablePosition": {"z": 3}},
        "sequenceParameters": {"TR": 9, "TE": [2, 4], "TI": 300},
        "userParameters": {"userParameterLong": {"name": "a", "value": 1}},
    }
    noise = noise_readouts(0.01 * np.eye(2), 2, 16)
    protocols = [
        ([noise, measure(flat), measure(flat, placement=at(5), slice=1)], encoding(plain, slice=2)),
        (
            [measure(flat, centre(16, 8), flags=flag(20)), measure(flat, fast)],
            encoding(plain, factor=(2, 1), mode="separate"),
        ),
        (
            [measure(flat, lattice(16, 2, shift=n), phase=n) for n in (0, 1)],
            encoding(plain, factor=(2, 1), mode="interleaved"),
        ),
        (
            [measure(flat, lattice(16, 2, 8), columns=slice(2, None), contrast=n) for n in (0, 1)],
            encoding(plain, space((12, 32), (12, 32)), factor=(2, 1)),
        ),
        ([noise, measure(slab)], encoding(space((8, 8, 8)), space((4, 8, 6)))),
        (measure(slab, lattice(8, 2, 6)[:, None]), encoding(space((8, 8, 8)), factor=(1, 2))),
    ]
    echoes = [measure(flat, centre(16, 1), flags=flag(24), segment=n) for n in (0, 1)]
    echoes += [measure(flat, np.arange(16) // 8 == n, segment=n) for n in (0, 1)]
    guided = [measure(flat, centre(16, 8), flags=flag(20))]
    guided += epi_shot(flat, range(0, 16, 2), navigators=False)
    protocols += [
        (echoes, encoding(plain)),
        ([noise, *epi_shot(flat, range(16), x_mm=3)], epi_encoding(12, 16)),
        (epi_shot(flat, range(16), ramps=False, navigators=False), epi_encoding(12, 16, False)),
        (guided, epi_encoding(12, 16, factor=(2, 1), mode="separate")),
    ]
    shifted = flat[::-1] * (-1) ** np.arange(16)[:, None]
    singles = enumerate([flat, flat[::-1]])
    bands = [
        measure(k, centre(16, 10), flags=flag(20), slice=n, placement=at(9 * n)) for n, k in singles
    ]
    multiband = {"spacing": {"dZ": [0, 9]}, "deltaKz": 1 / 18, "multiband_factor": 2}
    stated = {"parallelImaging": {"calibrationMode": "separate", "multiband": multiband}}
    protocols.append(([*bands, measure(flat + shifted.astype("c8"))], encoding(plain) | stated))
    square, star, arms = (
        coil_kspace(picture((12, 12)), 2),
        spokes(30 * np.arange(6), 12),
        spiral(3, 12),
    )
    stack = [off_grid(square, star, kspace_encode_step_2=n) for n in range(4)]
    weighted = [part for n in (0, 1) for part in epi_shot(flat, range(16), repetition=n)]
    table = diffusion_table([(0, (0, 0, 0)), (800, (0, 1, 0))])
    beats = [(100, range(4)), (96, range(4, 8))]
    return [
        *(scan_of(*p, "SIEMENS" * (n % 2), **sections) for n, p in enumerate(protocols)),
        Traced(scan_of(stack, off_grid_encoding(12, 6, depth=4)), np.tile(star, (4, 1, 1))),
        Traced(scan_of(off_grid(square, arms), off_grid_encoding(12, 3, "spiral")), arms),
        scan_of([noise, off_grid(square, star)], off_grid_encoding(12, 6)),
        scan_of(*protocols[3], "PHILIPS"),
        scan_of(weighted, epi_encoding(12, 16), sequenceParameters=table),
        gated_cine(lambda *_: picture((8, 8)), beats, frames=3, sets=2, VENC_0=80),
    ]


SEEDS = seeds()
STREAMS = [b"".join(message for _, message in raw.messages()) for raw in SEEDS]


def damaged(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 4)):
        start = random.randrange(len(data) + 1)
        other = random.randrange(len(data) + 1)
        length = random.choice([1, 2, 4, 8, 400])
        data[start : start + random.choice([0, length, length, length])] = random.choice(
            [b"", random.randbytes(length), b"\xff" * length, bytes(length), data[other:][:length]]
        )
    return bytes(data)


def rewritten(xml, random):
    for _ in range(random.randint(1, 3)):
        if not re.search(rb">[^<>]+</", xml):
            break
        value = random.choice([random.choice(TEXTS), *[b"%d" % random.choice(NUMBERS)] * 3])
        if random.random() < 0.8:
            found = random.choice(list(re.finditer(rb"(?<=>)[^<>]+(?=</)", xml)))
        else:
            found = random.choice(list(re.finditer(rb"(?=(<(\w+)>.*?</\2>))", xml)))
            value = random.choice([b"", found[1] * 2])
        start, end = found.span(found.lastindex or 0)
        xml = xml[:start] + value + xml[end:]
    return xml


def order_of_spokes(header):
    return "uniform-180" if any(each.trajectory == "radial" for each in header.encodings) else None


def assemble(raws):
    for acquisition in read_scan(raws, spokes=order_of_spokes).acquisitions():
        measurements = acquisition.measurements
        frames, slices, coils, _, width = measurements.kspace.shape
        sampling, grid = measurements.sampling, measurements.grid
        if isinstance(sampling, Cartesian):
            lines, slices = sampling.lines, slices * (len(sampling.shifts) or 1)
        else:
            lines = np.isfinite(sampling.points).all((3, 4))
        for image in zip(*np.nonzero(lines.any(2)), strict=True):
            kspace = measurements.kspace[image]
            assert kspace.shape[::2] == (coils, width) and kspace.shape[1] >= lines[image].sum()
        images = np.ones((frames, slices, grid.phase.pixels, grid.readout.pixels), np.complex64)
        stacks = stacks_of(measurements, Result(images, None, None, np.ones((frames, slices))))
        for stack in measure_diffusion(measure_flow(stacks)):
            assert len(stack.pixels) == len(stack.frames)
            assert np.isfinite(
                [(*f.geometry.centre, *f.geometry.spacing) for f in stack.frames]
            ).all()


def fuzz_wire(random, folder):
    stream = random.choice(STREAMS)
    if random.random() < 0.4:
        kind = random.choice(list(Kind))
        body = bytes(random.choice([0, 0, 0, 0, 1, 2, 255]) for _ in range(random.randrange(400)))
        stream = random.choice([stream[:-2], b""]) + kind.id + body + Kind.CLOSE.id
    else:
        stream = damaged(stream, random)
    (path := folder / "stream").write_bytes(stream)
    looks_whole(path, DEFAULT_LIMITS)
    assemble(open_file(path, DEFAULT_LIMITS))


def fuzz_header(random, _):
    xml = random.choice(SEEDS).xml
    parse_header(wire.text_of(random.choice([damaged, rewritten])(xml, random)))


def fuzz_assembly(random, _):
    raw = random.choice(SEEDS)
    rows = list(range(len(raw.heads)))
    if random.random() < 0.2:
        rows = random.choices(rows, k=random.randrange(2 * len(rows)))
    raw = raw.take(rows)
    fields = [raw.heads[name] for name in raw.heads.dtype.names if name != "idx"]
    fields += [raw.heads["idx"][name] for name in raw.heads["idx"].dtype.names]
    fields += [raw.heads["flags"]] * 6
    for field in random.sample(fields, random.randint(0, 3)):
        start = random.randrange(len(rows) + 1)
        part = random.choice([slice(None), slice(start, start + 1), slice(start, None)])
        if field is fields[-1]:
            field[part] ^= np.uint64(flag(random.randint(7, 31)))
        else:
            field[part] = random.choice(FLOATS if field.dtype.kind == "f" else NUMBERS)
    # Files and the wire guarantee that a readout is as large as its header says.
    for name, most in (("active_channels", 33), ("number_of_samples", 255)):
        raw.heads[name] = raw.heads[name].clip(max=most)
    raw.heads["trajectory_dimensions"] = 0
    scale = np.float32(random.choice([1] * 20 + FLOATS))
    with np.errstate(all="ignore"):
        shapes = raw.heads[["active_channels", "number_of_samples"]].tolist()
        data = [np.resize(old, shape) * scale for old, shape in zip(raw.data, shapes, strict=True)]
    xml = rewritten(raw.xml, random) if random.random() < 0.5 else raw.xml
    made = MemoryScan(xml, raw.heads, data)
    if isinstance(raw, Traced):
        counts = raw.heads["number_of_samples"]
        with np.errstate(all="ignore"):
            points = np.array(raw.points) * np.float32(random.choice([1] * 20 + [12, 500] + FLOATS))
        made = Traced(made, [np.resize(old, (n, 2)) for old, n in zip(points, counts, strict=True)])
    assemble([made])


TARGETS = {"wire": fuzz_wire, "header": fuzz_header, "assembly": fuzz_assembly}


def too_slow(*_):
    raise SystemExit(f"a case ran for over {CASE_SECONDS} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600, help="of processor time")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=int, default=10**12)
    options = parser.parse_args()
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + MEMORY_BYTES,) * 2)
    signal.signal(signal.SIGPROF, too_slow)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.simplefilter("error")
    outcomes, started = Counter(), time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        for seed in count(options.first):
            if outcomes.total() >= options.cases or time.process_time() > started + options.seconds:
                break
            signal.setitimer(signal.ITIMER_PROF, CASE_SECONDS)
            try:
                TARGETS[options.target](Random(seed), Path(folder))
                outcomes["accepted"] += 1
            except RefusedError as error:
                assert len(str(error).splitlines()) == 1, f"seed {seed}"
                outcomes["refused"] += 1
            except KeyboardInterrupt:
                break
            except BaseException:
                print(f"seed {seed} failed")
                raise
    print(f"{outcomes['accepted']} accepted, {outcomes['refused']} refused", end=" ")
    print(f"in {time.process_time() - started:.0f} processor seconds")


if __name__ == "__main__":
    main()
