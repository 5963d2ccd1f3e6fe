"""One Markdown table for each section of the benchmark."""

from collections.abc import Callable, Iterable
from statistics import median

from samples import Lanes, Results, ratio, typical

NAMES = {
    "bare": "Bare",
    "hand": "Hand-written",
    "lookup": "Lookup first",
    "redis": "Redis",
    "layer": "`axum-idempotent`",
    "idem": "idem",
    "cached": "idem with Redis",
    "memory": "idem with a memory cache",
}


def table(head: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *lines]) if lines else ""


def calls(results: Results, work: str, rivals: list[str]) -> str:
    def row(name: str, lanes: Lanes) -> list[str]:
        return [name, typical(lanes, "idem"), *(ratio(lanes, "idem", rival) for rival in rivals)]

    head = ["", "idem, µs", *(f"÷ {NAMES[rival]}" for rival in rivals)]
    return table(head, (row(name, works[work]) for name, works in results.section("calls").items()))


def safety(results: Results) -> str:
    def span(work: str, lane: str) -> str:
        rows = results.section("safety").values()
        counts = [round(count) for works in rows for count in works[work].get(lane, [])]
        return "-".join(map(str, sorted({min(counts), max(counts)}))) if counts else ""

    rows = (
        [name, *(span(work, lane) for work in ["race", "kill-before", "kill-after"])]
        for lane, name in NAMES.items()
    )
    head = ["Payments for one key", "32 racing duplicates", "Killed before the commit", "Killed after it"]
    return table(head, (row for row in rows if row[1]))


def pairs(
    results: Results, section: str, work: str, head: list[str], cells: Callable[[Lanes], list[str]]
) -> str:
    rows = results.section(section).items()
    return table(["", *head], ([name, *cells(works[work])] for name, works in rows if work in works))


def ping(results: Results) -> str:
    pings = [works["ping"]["proxy"] for works in results.section("calls").values() if "ping" in works]
    samples = [sample for series in pings for sample in series]
    return f"A round trip through it took {median(samples):,.0f} µs." if samples else ""


def wal(results: Results) -> str:
    rows = results.section("wal").values()
    sizes = [median(works["replay"]["idem"]) for works in rows if "idem" in works["replay"]]
    return f"A replay on PostgreSQL writes {max(sizes):,.0f} bytes of WAL." if sizes else ""


def batches(results: Results) -> str:
    def cells(lanes: Lanes) -> list[str]:
        return [typical(lanes, "single"), ratio(lanes, "single", "batch"), ratio(lanes, "single", "bulk")]

    return pairs(
        results, "batches", "event", ["Single call, µs", "`run_batch`, times as fast", "`run_bulk`"], cells
    )


def clients(results: Results) -> str:
    def cells(lanes: Lanes) -> list[str]:
        return [ratio(lanes, "hand", "idem"), ratio(lanes, "bare", "idem")]

    return pairs(results, "clients", "first", ["idem's throughput ÷ hand-written", "÷ bare"], cells)


def build(results: Results) -> str:
    def cells(lanes: Lanes) -> list[str]:
        added = [(median(lanes["idem"]) - median(lanes[base])) / 1000 for base in ["plain", "json"]]
        return [*(f"{millis:.0f}" for millis in added), ratio(lanes, "idem", "plain")]

    head = ["ms more for each function", "Beyond the response's JSON code", "÷ the build without idem"]
    return pairs(results, "build", "function", head, cells)


def payloads(results: Results) -> str:
    def row(name: str, works: dict[str, Lanes]) -> list[str]:
        times = {int(work.split()[1]): lanes for work, lanes in works.items() if work.startswith("time")}
        most = max(times)
        costs = [f"{median(lanes['idem']) / length * 1024:,.1f}" for length, lanes in times.items()]
        peaks = [
            " / ".join(
                f"{samples[0] / most:.1f}" for samples in reversed(works[f"peak-{work} {most}"].values())
            )
            for work in ["first", "replay"]
        ]
        return [name, ", ".join(costs), ratio(times[most], "idem", "hand"), *peaks]

    head = [
        "",
        "µs a KiB, at 1, 16, 256 KiB, 1 and 4 MiB",
        "÷ hand-written, at 4 MiB",
        "Peak, first run",
        "Peak, replay",
    ]
    return table(head, (row(name, works) for name, works in results.section("payloads").items()))


def million(results: Results) -> str:
    rows = (
        [name, f"{int(work.split()[1]):,}", *(f"{lanes['idem'][tenth] / 2**20:.1f}" for tenth in [0, 4, 9])]
        for name, works in results.section("million").items()
        for work, lanes in works.items()
    )
    return table(["", "Calls", "Resident MiB, after a tenth", "After half", "At the end"], rows)


def records(results: Results) -> str:
    names = {"bytes": "Bytes a record, with its indexes", "first": "First run, µs", "replay": "Replay, µs"}

    def row(work: str, lanes: Lanes) -> list[str]:
        small, large = lanes
        name = names.get(work) or f"Purge of {int(work.split()[1]):,}, µs a record"
        return [name, typical(lanes, small, 1), typical(lanes, large, 1), ratio(lanes, large, small)]

    rows = (
        row(work, lanes) for works in results.section("records").values() for work, lanes in works.items()
    )
    return table(["PostgreSQL", "Among 500,000 records", "Among 5 million", "Ratio"], rows)


def caches(results: Results) -> str:
    def row(name: str, works: dict[str, Lanes]) -> list[str]:
        lane, rival = ("cached", "redis") if "cached" in works["first"] else ("memory", "layer")
        return [name, NAMES[rival], *(ratio(works[work], lane, rival) for work in ["replay", "first"])]

    rows = (row(name, works) for name, works in results.section("calls").items() if "PostgreSQL" in name)
    return table(["", "Rival", "Replay ÷ the rival's", "First run ÷ the rival's"], rows)


def gate(results: Results) -> str:
    head = ["Statements with Redis", "Without"]
    return pairs(
        results, "gate", "statements", head, lambda lanes: [typical(lanes, "cached"), typical(lanes, "idem")]
    )


def encryption(results: Results) -> str:
    rows = (
        [name, *(ratio(works[work], "encrypted", "idem") for work in ["first", "replay"])]
        for name, works in results.section("encryption").items()
    )
    return table(["", "First run ÷ in clear", "Replay ÷ in clear"], rows)


def steps(results: Results) -> str:
    def row(name: str, works: dict[str, Lanes]) -> list[str]:
        first, commits = (
            works["first"],
            ", ".join(typical(works["commits"], lane) for lane in ["idem", "durare", "hand"]),
        )
        ratios = [
            ratio(first, "idem", "durare"),
            ratio(first, "idem", "hand"),
            ratio(works["replay"], "idem", "plain"),
        ]
        return [name, typical(first, "idem"), *ratios, commits]

    head = [
        "",
        "idem, µs",
        "÷ `durare`",
        "÷ by hand",
        "Replay ÷ a plain record's",
        "Commits: idem, `durare`, by hand",
    ]
    return table(head, (row(name, works) for name, works in results.section("steps").items()))


def outbox(results: Results) -> str:
    def row(name: str, works: dict[str, Lanes]) -> list[str]:
        relay, delays = works["relay"], ", ".join(typical(works["delay"], lane) for lane in works["delay"])
        speeds = [ratio(relay, "single", "idem"), ratio(relay, "batch", "idem")]
        return [name, ratio(works["send"], "idem", "insert"), typical(relay, "idem", 1), *speeds, delays]

    head = ["", "`send` ÷ an insert", "Relay, µs a message", "Its throughput ÷ one at a time", "÷ batches"]
    head.append("Commit to delivery, µs, polling each 100 ms and each hour")
    return table(head, (row(name, works) for name, works in results.section("outbox").items()))


def backlog(results: Results) -> str:
    def row(name: str, works: dict[str, Lanes]) -> list[str]:
        peaks = (f"{samples[0] / 2**20:.1f}" for samples in works["peak"].values())
        return [name, *(typical(works["message"], lane, 1) for lane in works["message"]), *peaks]

    head = ["", "µs a message, of 100,000", "Of a million", "Peak MiB, of 100,000", "Of a million"]
    return table(head, (row(name, works) for name, works in results.section("backlog").items()))


def destinations(results: Results) -> str:
    def row(name: str, works: dict[str, Lanes], count: int) -> list[str]:
        kinds = ["dead", "hanging", "refusing"]
        speeds = (ratio(works[f"time {count}"], "healthy", kind) for kind in kinds)
        delays = (ratio(works[f"latency {count}"], kind, "healthy") for kind in kinds)
        return [name, f"{count:,}", *speeds, *delays]

    head = ["", "Destinations", "Throughput: dead", "Hanging", "Refusing"]
    head += ["Latency: dead", "Hanging", "Refusing"]
    rows = results.section("destinations").items()
    return table(head, (row(name, works, count) for name, works in rows for count in [100, 10_000]))


def troubles(results: Results) -> str:
    def row(name: str, works: dict[str, Lanes]) -> list[str]:
        peaks = (f"{samples[0] / 2**20:.0f}" for samples in works["memory"].values())
        behind = ratio(works["behind"], "refused", "accepted")
        return [name, behind, ratio(works["snapshot"], "snapshot", "none"), *peaks]

    head = ["", "Wait behind refused ÷ accepted", "Latency with a snapshot ÷ without"]
    head += ["MiB more, for 100 large messages", "For 1,000"]
    return table(head, (row(name, works) for name, works in results.section("troubles").items()))


def waiting(results: Results) -> str:
    def row(name: str, works: dict[str, Lanes]) -> list[str]:
        peers = ["durare", "temporal"]
        times = (ratio(works["alone"], "idem", peer) for peer in peers)
        speeds = (ratio(works["crowd"], peer, "idem") for peer in peers)
        delays = (ratio(works["delay"], lane, "outbox") for lane in ["100 ms", "1 h"])
        return [name, typical(works["alone"], "idem"), *times, *speeds, ", ".join(delays)]

    head = ["", "idem, µs", "÷ `durare`", "÷ Temporal", "Throughput at 64 clients ÷ `durare`", "÷ Temporal"]
    head.append("Signal to next step ÷ the outbox's latency, polling each 100 ms and each hour")
    return table(head, (row(name, works) for name, works in results.section("waiting").items()))


def sleepers(results: Results) -> str:
    works = ["new run", "signal", "idle turn", "memory"]
    rows = results.section("sleepers").items()
    return table(
        ["", "A new run", "A signal", "The completer's idle turn", "Resident memory"],
        ([name, *(ratio(lanes[work], "million", "none") for work in works)] for name, lanes in rows),
    )


def command(results: Results) -> str:
    def row(work: str, lanes: Lanes) -> list[str]:
        small, large = lanes
        if work == "peak":
            mebibytes = [samples[0] / 2**20 for samples in lanes.values()]
            sizes = (f"{size:.1f} MiB" for size in mebibytes)
            return ["Memory, listing every message", *sizes, f"{mebibytes[1] / mebibytes[0]:.2f}"]
        name = "`idem status`" if work == "status" else f"First page of {work}"
        return [
            name,
            f"{typical(lanes, small)} µs",
            f"{typical(lanes, large)} µs",
            ratio(lanes, large, small),
        ]

    rows = (row(*work) for works in results.section("command").values() for work in works.items())
    return table(["", "A thousand of each", "A million", "Ratio"], rows)


def citus(results: Results) -> str:
    def row(name: str, works: dict[str, Lanes]) -> list[str]:
        ratios = (ratio(works[work], "idem", "hand") for work in ["first", "replay"])
        return [name, typical(works["first"], "idem"), *ratios]

    head = ["", "idem, µs", "First run ÷ hand-written", "Replay ÷ hand-written"]
    return table(head, (row(name, works) for name, works in results.section("citus").items()))


def nodes(results: Results) -> str:
    def cells(nodes: list[float], digits: int) -> list[str]:
        return [f"{nodes[0]:,.{digits}f}", f"{max(nodes[1:]):,.{digits}f}"]

    rows = (
        [work.split()[1], *cells(lanes["statements"], 2), *cells(lanes["wal"], 0)]
        for works in results.section("citus").values()
        for work, lanes in works.items()
        if work.startswith("workers")
    )
    head = ["Workers", "Statements a call: coordinator", "Busiest worker"]
    return table([*head, "Bytes of WAL: coordinator", "Busiest worker"], rows)


ALL: dict[str, Callable[[Results], str]] = {
    "first": lambda results: calls(results, "first", ["hand", "bare", "lookup", "redis", "layer"]),
    "command": command,
    "replay": lambda results: calls(results, "replay", ["hand", "lookup", "redis", "layer"]),
    **{
        section.__name__: section
        for section in [ping, safety, wal, batches, clients, records, payloads, million, build]
    },
    **{section.__name__: section for section in [caches, gate, encryption, steps, outbox, backlog]},
    **{section.__name__: section for section in [destinations, troubles, waiting, sleepers, citus, nodes]},
}
