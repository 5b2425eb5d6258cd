"""Parses and applies the small bodies of POST /events together, as many as are waiting."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from streambayes.io.checkpoint.positions import SequenceId
from streambayes.io.read.chunks import Chunk
from streambayes.server.context import ServerContext
from streambayes.server.ingest.batches import Delivery, Receipt
from streambayes.server.transport.http.bodies import BodyParser, parse_json_together

SMALL_BYTES = 16 * 1024

_Answer = Receipt | Exception


@dataclass(frozen=True, eq=False)
class _Post:
    parser: BodyParser
    data: bytes
    sequence_id: SequenceId | None
    answer: asyncio.Future[_Answer]


class SmallPosts:
    """Takes small bodies a group at a time, on one thread.

    A group is all that came while the one before it was applied, so a lone request never waits.
    """

    def __init__(self, context: ServerContext) -> None:
        self._context = context
        self._thread = ThreadPoolExecutor(1, "streambayes-small-posts")
        self._waiting: list[_Post] = []
        self._task: asyncio.Task[None] | None = None

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def push(
        self, parser: BodyParser, data: bytes, sequence_id: SequenceId | None
    ) -> Receipt:
        """Apply a body that is not compressed, and return its receipt once it is durable."""
        post = _Post(parser, data, sequence_id, asyncio.get_running_loop().create_future())
        self._waiting.append(post)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._take_groups())
        if isinstance(answer := await post.answer, Exception):
            raise answer
        return answer

    async def _take_groups(self) -> None:
        while self._waiting:
            posts, self._waiting = self._waiting, []
            answers = await asyncio.wrap_future(self._thread.submit(self._apply, posts))
            by_sync: dict[Future[None], list[tuple[_Post, _Answer]]] = defaultdict(list)
            for post, answer in answers.items():
                if isinstance(answer, Receipt):
                    by_sync[answer.durable].append((post, answer))
                else:
                    _reply([(post, answer)])
            for durable, receipts in by_sync.items():
                asyncio.wrap_future(durable).add_done_callback(partial(_reply, receipts))

    def _apply(self, posts: Sequence[_Post]) -> dict[_Post, _Answer]:
        """Return the receipt or the error of each post. One that fails harms no other."""
        context = self._context
        answers: dict[_Post, _Answer] = {}
        deliveries: dict[_Post, Delivery] = {}
        parsed: Sequence[Chunk | None] = parse_json_together(
            [(post.parser, post.data) for post in posts], context
        )
        for post, chunk in zip(posts, parsed, strict=True):
            try:
                chunks = [chunk] if chunk else post.parser.parse(post.data, context)
                deliveries[post] = Delivery(chunks, post.sequence_id)
            except Exception as error:
                answers[post] = error
        pushed = context.coordinator.push_all(list(deliveries.values()))
        return answers | dict(zip(deliveries, pushed, strict=True))


def _reply(
    answers: Sequence[tuple[_Post, _Answer]], sync: asyncio.Future[None] | None = None
) -> None:
    """Wake the posts' requests, with the error of their `sync` if that has failed."""
    error = sync and sync.exception()
    for post, answer in answers:
        if not post.answer.cancelled():
            post.answer.set_result(error if isinstance(error, Exception) else answer)
