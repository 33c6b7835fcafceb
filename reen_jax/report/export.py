"""Settings as firmware takes them: a diff, CSV and a C header. Each holds exactly the values that were verified."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from reen_jax.isp import Params, Space
from reen_jax.isp.parameter import Value


def diff(before: bytes, after: bytes, name: str) -> bytes:
    """A unified diff that `patch` applies, whatever the file's encoding and line ends."""
    old, new = (io.BytesIO(content).readlines() for content in (before, after))
    lines = difflib.diff_bytes(difflib.unified_diff, old, new, f"a/{name}".encode(), f"b/{name}".encode(), n=2)
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def _as_text(value: Value) -> Value:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith((*"=+-@\t\r\n",)) else value


def to_csv(columns: Mapping[str, Params]) -> bytes:
    """One row for each parameter. The mark at the start tells Excel that it is UTF-8."""
    stream = io.StringIO()
    rows = [[name, *(params[name] for params in columns.values())] for name in next(iter(columns.values()))]
    csv.writer(stream).writerows([["parameter", *columns], *(map(_as_text, row) for row in rows)])
    return stream.getvalue().encode("utf-8-sig")


def _literal(value: Value) -> str:
    if isinstance(value, str):
        # With `*`, `/` and `?` in octal, the text can also stand in a comment and forms no trigraph.
        return (
            '"'
            + "".join(chr(b) if re.match(r"[\w .,:+=()-]", chr(b), re.ASCII) else f"\\{b:03o}" for b in value.encode())
            + '"'
        )
    number = repr(int(value) if isinstance(value, bool) else value)
    return f"({number})" if value < 0 else number


def _definitions(space: Space, rows: Sequence[Params], is_table: bool) -> Iterator[str]:
    taken, steps = (
        {"ISP_NODE_COUNT", "ISP_NODES"},
        {p.name: p.step for p in space.parameters if isinstance(p.step, float)},
    )

    def define(stem: str, values: Sequence[Value], remark: str) -> str:
        macro = stem
        while macro in taken:
            macro = f"{stem}_{len(taken)}" if macro == stem else f"{macro}_"
        taken.add(macro)
        body = f"{{{', '.join(map(_literal, values))}}}" if is_table else _literal(values[0])
        return f"#define {macro} {body} /* {remark} */"

    for name in rows[0]:
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        stem, values = "_".join(["ISP", *re.findall(r"[A-Z0-9]+", plain.upper())]), [row[name] for row in rows]
        yield define(stem, values, _literal(name))
        if step := steps.get(name):
            codes = [round(float(value) / step) for value in values]
            # A start value that is off the grid has no exact code, and a near one was never rendered.
            if all(abs(code - float(value) / step) < 1e-6 for code, value in zip(codes, values, strict=True)):
                yield define(f"{stem}_CODE", codes, f"in steps of {step!r}")


def to_header(space: Space, rows: Sequence[Params], isos: Sequence[float] = ()) -> bytes:
    """One macro for each parameter: its value, or with `isos` an initialiser with one value for each."""
    lines = ["/* ISP settings, tuned and verified by reen_jax. */", "#pragma once", ""]
    if isos:
        lines += [
            "/* Between nodes, numbers are linear in log(ISO) and then rounded; choices follow the nearer node. */"
        ]
        lines += [
            f"#define ISP_NODE_COUNT {len(isos)}",
            f"#define ISP_NODES {{{', '.join(f'{iso:.10g}' for iso in isos)}}}",
            "",
        ]
    return "\n".join([*lines, *_definitions(space, rows, bool(isos)), ""]).encode()
