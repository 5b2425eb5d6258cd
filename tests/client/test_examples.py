import re
from pathlib import Path

from tests.server.contexts import context_of
from tests.server.listeners import by_key, listening

PAGE = Path(__file__).parents[2] / "docs/reference/producers.md"


def test_each_program_of_the_manual_delivers_its_rows():
    programs = re.findall(r"(?s)```python title=.*?\n(.*?)```", PAGE.read_text())
    with (
        context_of() as context,
        listening(context) as tcp,
        listening(context, "grpc://:0") as grpc,
    ):
        ports = {"7410": tcp.url.rpartition(":")[2], "7412": grpc.url.rpartition(":")[2]}
        for program in programs:
            exec(re.sub("741[02]", lambda found: ports[found[0]], program), {})
    assert by_key(context) == {"a": 4, "b": 4}
