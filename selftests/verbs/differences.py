# SPDX-License-Identifier: GPL-2.0
"""Where metaroce's results may differ from rxe's, and why. lib/trace.h describes the fields.

Clauses and tables are those of the InfiniBand specification, volume 1, and are cited at second
hand: from comments and patches for Linux's rxe and hfi1, and from a public summary of release 1.4.
"No clause found" marks a reason that rests on other sources, or on the verbs' plain meaning.
"Departure" marks a result that follows MetaRoCE's specification where InfiniBand's has another.
"""

import re
from dataclasses import dataclass, field

Results = dict[str, str]


@dataclass(frozen=True)
class Difference:
    """Turns rxe's results into the right ones. All strings but `reason` are regular expressions."""

    reason: str
    # The steps that it concerns. For an end that was in ERR, they end with " END_was_stopped".
    action: str
    # What to replace in a field of rxe's, and with what.
    replace: dict[str, tuple[str, str]] = field(default_factory=dict)
    # If each of these fields of metaroce's matches whole, they stand. An absent one is empty.
    allow: dict[str, str] = field(default_factory=dict)
    # What fields of metaroce's must contain for it to apply at all.
    given: dict[str, str] = field(default_factory=dict)

    def apply(self, action: str, ours: Results, theirs: Results) -> Results:
        """`theirs`, corrected."""
        if not re.search(self.action, action):
            return theirs
        if not all(re.search(value, ours.get(name, "")) for name, value in self.given.items()):
            return theirs
        right = dict(theirs)
        for name, (old, new) in self.replace.items():
            right[name] = re.sub(old, new, right.get(name, ""), count=1).strip()
        if all(re.fullmatch(value, ours.get(name, "")) for name, value in self.allow.items()):
            right |= {name: ours.get(name, "") for name in self.allow}
        return {name: value for name, value in right.items() if value}


ANY = ".*"
SUCCESSES = r"(\d+:SUCCESS\S* ?)*"
FLUSHES = r"( ?\d+:WR_FLUSH_ERR)*"
LAST_WQE = "QP_LAST_WQE_REACHED"


def fails(status: str) -> str:
    """Completions of which one has `status`."""
    return rf"{SUCCESSES}\d+:{status}{FLUSHES}"


def stopped(end: str, event: str = "") -> dict[str, str]:
    """The fields of an end that has entered the error state."""
    return {
        f"{end}.state": "ERR",
        f"{end}.recv": SUCCESSES + FLUSHES,
        f"{end}.events": f"{event} ?(SRQ_LIMIT_REACHED)? ?({LAST_WQE})?",
        f"{end}.notified": ANY,
    }


def unharmed(end: str) -> dict[str, str]:
    """The fields of an end that carries on."""
    return {
        f"{end}.state": "RTS",
        f"{end}.recv": SUCCESSES,
        f"{end}.events": "(SRQ_LIMIT_REACHED)?",
        f"{end}.notified": ANY,
    }


def flushed_instead_of(status: str, action: str) -> Difference:
    """rxe works out `status`, but enters the error state first and flushes the request."""
    reason = "rxe is wrong: it flushes the request whose local error stops it (C10-41)."
    return Difference(reason, action, {"local.send": ("WR_FLUSH_ERR", status)})


def in_the_error_state(end: str) -> list[Difference]:
    """The differences that concern either end."""
    return [
        Difference(
            "rxe is wrong: it does not flush a receive that is posted in the error state (C10-42).",
            r": [ab] receive" if end == "local" else " room=",
            allow={f"{end}.recv": r"\d+:WR_FLUSH_ERR", f"{end}.notified": ANY},
            given={f"{end}.state": "ERR"},
        ),
        Difference(
            "rxe is wrong: it repeats the last-WQE event whenever its responder runs in the "
            "error state. o11-5.2.5 has it once, for the last WQE.",
            "",
            {f"{end}.events": (f"({LAST_WQE} ?)+", LAST_WQE)},
        ),
        Difference(
            "rxe is wrong: it repeats the last-WQE event in later steps too (o11-5.2.5).",
            f" {end}_was_stopped",
            {f"{end}.events": (LAST_WQE, "")},
        ),
        *(
            Difference(
                "rxe is wrong: a completion with an error is solicited "
                "(ibv_req_notify_cq(3)). No clause found.",
                "",
                allow={f"{end}.notified": f"(send )?{queue}( recv)?"},
                given={f"{end}.{queue}": "_ERR"},
            )
            for queue in ("send", "recv")
        ),
    ]


# They apply in this order.
DIFFERENCES = [
    flushed_instead_of("LOC_PROT_ERR", "!local_"),
    flushed_instead_of("MW_BIND_ERR", ":bind "),
    flushed_instead_of("LOC_QP_OP_ERR", ":local_inv "),
    Difference(
        "rxe is wrong: a send error takes a UD queue pair to SQE, where it still receives "
        "(C10-152, C10-38).",
        "^UD.*!local_",
        allow={**unharmed("local"), "local.state": "SQE", "local.recv": "", "local.events": ""},
    ),
    Difference(
        "Either: metaroce checks an atomic's local buffer before it sends, and rxe only after "
        "the peer has acted. A local protection error may come of either check (table 81), and "
        "an atomic that fails may or may not have acted (10.3.1.7).",
        "(fetch_add|compare_swap).*!local_",
        allow={"local.send": fails("LOC_PROT_ERR"), "remote.memory": ""},
    ),
    Difference(
        "Either: an atomic's buffer has eight bytes. rxe refuses to post a shorter one, and "
        "reports a longer one as filled. No clause found.",
        "!atomic_length",
        allow={
            **stopped("local"),
            "returned": "",
            "local.send": fails("LOC_LEN_ERR"),
            "local.memory": "",
            "remote.memory": "",
        },
    ),
    Difference(
        "rxe's library refuses a misaligned atomic. metaroce sends it, and the responder gives "
        "an invalid-request NAK (9.4.5, table 61) and an access event (C11-39.1.2).",
        "(fetch_add|compare_swap)[^;]*!misaligned",
        allow={
            **stopped("local"),
            **stopped("remote", "QP_ACCESS_ERR"),
            "returned": "",
            "local.send": fails("REM_INV_REQ_ERR"),
        },
    ),
    Difference(
        "Either: metaroce's library refuses a misaligned atomic write, which rxe leaves to the "
        "responder (A19.4.2). No clause found on which of them must refuse it.",
        "atomic_write[^;]*!misaligned",
        allow={
            **unharmed("local"),
            **unharmed("remote"),
            "returned": "EINVAL",
            "local.send": SUCCESSES,
        },
    ),
    Difference(
        "Either: metaroce's library refuses an opcode that UD lacks, and rxe fails the queue "
        "pair. No clause found.",
        "!opcode",
        allow={**unharmed("local"), "returned": "EINVAL", "local.send": SUCCESSES},
    ),
    Difference(
        "rxe is wrong: it takes a send that is too long for a malformed receive. That is a "
        "length error, with an invalid-request NAK (table 61) and a local length error (11.6.2).",
        "^RC.*!short_receive",
        {
            "local.send": ("REM_OP_ERR", "REM_INV_REQ_ERR"),
            "remote.recv": ("LOC_QP_OP_ERR", "LOC_LEN_ERR"),
        },
    ),
    Difference(
        "rxe is wrong: a receive whose key does not cover it has a protection error, as a send "
        "has (11.6.2, table 82).",
        "!receive_",
        {"remote.recv": ("LOC_QP_OP_ERR", "LOC_PROT_ERR")},
    ),
    Difference(
        "Either: a datagram that is too long leaves the receive alone. rxe agrees, except that "
        "it has by then taken the receive from a shared queue. No clause found.",
        "^UD.* srq.*!short_receive",
        allow=unharmed("remote"),
    ),
    Difference(
        "rxe is wrong: a Q_Key with its top bit set stands for the queue pair's own "
        "(10.2.5, as hfi1's ud.c cites it).",
        "own_qkey",
        allow={
            "remote.recv": r"\d+:SUCCESS.*|" + fails("LOC_PROT_ERR"),
            "remote.state": "RTS|ERR",
            **dict.fromkeys(("remote.memory", "remote.notified", "remote.events"), ANY),
        },
    ),
    Difference(
        "rxe is wrong: it gives programs the kernel's flag for an invalidation, which to them "
        "is IBV_WC_IP_CSUM_OK (libibverbs' verbs.h). The flag's value is no matter of a clause.",
        ":send_inv ",
        {"remote.recv": (r"flags=0x4\b", "flags=0x8,key=sent")},
    ),
    Difference(
        "Departure: a send whose invalidation fails gets an access NAK, as MetaRoCE allows (5.5). "
        "InfiniBand fails only the responder (table 61, class J), and so does rxe.",
        "send_inv[^;]*!invalidate_",
        allow={
            **stopped("local"),
            **stopped("remote"),
            "local.send": fails("REM_ACCESS_ERR"),
            "remote.recv": fails("LOC_ACCESS_ERR"),
            "remote.memory": ANY,
        },
    ),
    Difference(
        "rxe is wrong: it checks an access through a window only against the region's bounds "
        "(ibv_bind_mw(3)). An access out of bounds is an R_Key violation (C9-89).",
        "!window_range",
        allow={
            **stopped("local"),
            **stopped("remote", "(QP_ACCESS_ERR)?"),
            "remote.recv": rf"{SUCCESSES}(\d+:LOC_ACCESS_ERR)?{FLUSHES}",
            "local.send": fails("REM_ACCESS_ERR"),
            "local.memory": ANY,
            "remote.memory": ANY,
        },
    ),
    Difference(
        "rxe is wrong: it binds a window to a region of another domain. It cites C10-72, but "
        "compares only the window's domain with the queue pair's.",
        "!bind_domain",
        allow={**stopped("local"), "local.send": fails("MW_BIND_ERR")},
    ),
    Difference(
        "rxe is wrong: the receive that reports a refused write with immediate (C9-222.1) has "
        "a local access error (11.6.2), not the requester's status.",
        ":write_imm ",
        {"remote.recv": ("REM_ACCESS_ERR", "LOC_ACCESS_ERR")},
    ),
    Difference(
        "Either: only the last packet of a write carries rxe's immediate, so for a longer one "
        "it raises an event and fails no receive. C9-222.1.1 allows both, by whether the "
        "responder can relate the error to a receive.",
        "write_imm[^;]*!(remote|window)_",
        allow={**stopped("remote"), "remote.recv": fails("LOC_ACCESS_ERR")},
    ),
    Difference(
        "rxe is wrong: a responder that fails with no receive to report it must raise an event "
        "(C9-222.1), and rxe does so only for a bad key.",
        "!qp_right",
        allow={
            "local.send": fails("REM_INV_REQ_ERR"),
            "remote.events": stopped("remote", "QP_REQ_ERR")["remote.events"],
        },
    ),
    Difference(
        "Departure: MetaRoCE answers a request to a failed queue pair with a NAK (5.5). "
        "InfiniBand drops it (C10-41.2.1), and the retries run out. rxe is wrong too: it takes "
        "a retry count of 7 as endless, which holds only for RNR retries (C9-132, C9-142).",
        r"^RC.* \d+:.*(?<!local_was_stopped) remote_was_stopped",
        allow={**stopped("local"), "local.send": fails("(REM_OP|RETRY_EXC)_ERR")},
    ),
    Difference(
        "rxe is wrong: it reports a drained send queue unasked (C10-36).",
        "",
        {"local.events": ("SQ_DRAINED ?", ""), "remote.events": ("SQ_DRAINED ?", "")},
    ),
    Difference(
        "rxe is wrong: it does not always report a drained send queue when asked (C10-36).",
        "modify state=4 notify",
        {"local.events": ("^", "SQ_DRAINED ")},
    ),
    *in_the_error_state("local"),
    *in_the_error_state("remote"),
]
