"""Messages name options as their reader writes them, and leave the reader's own text alone."""

import ast
import inspect
import pickle
import re
import shlex
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import streambayes as sb
from streambayes.calls import arguments as calls
from streambayes.cli.app import COMMANDS
from streambayes.spelling import as_command, as_request, opt, use_config_keys

PACKAGE = Path(sb.__file__).parent
COMMAND_LINE = re.compile(r"(?<![\w-])--(?!data-binary)[a-z{]|`streambayes (models|run|ab|replay)")
ONLY_FOR_HELP = ("errors.py", "options.py", "models/catalogue.py", "jobs/options/network.py")
"""The function that makes a flag, and what only `--help`, `models` and `serve` show."""
WITHOUT_PYTHON = ("cli/", "server/", "client/files.py")
"""Only commands run these. A server keeps a command's terms in its replies to any client."""
VALUES = ["normal", "a > 15", "\"a b\" = '$c\\'", ",", 0.001, ["a", "b"], {"x.y": ["é", "b"]}]


def walk(node, parents=()):
    yield node, parents
    for child in ast.iter_child_nodes(node):
        yield from walk(child, (*parents, node))


@pytest.fixture(scope="module")
def nodes():
    """Each node of the package's source, with its place and all the nodes around it."""
    paths = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    texts = {name: path.read_text() for name, path in paths.items()}
    return [
        (name, node, parents)
        for name, text in texts.items()
        if re.search(r"--|\bopt\b|\bflag\b|LazyText|`streambayes ", text)
        for node, parents in walk(ast.parse(text))
        if isinstance(node, ast.Constant | ast.JoinedStr | ast.Attribute | ast.Call)
    ]


def is_for_commands(parents):
    """Whether a node is in a docstring, in an option's help, or in `for_caller(command=…)`."""
    in_function = any(isinstance(each, ast.FunctionDef) for each in parents)
    in_options = any(str(getattr(each, "name", "")).endswith("Options") for each in parents)
    is_chosen = any(getattr(each, "arg", None) == "command" for each in parents)
    return isinstance(parents[-1], ast.Expr) or is_chosen or (in_options and not in_function)


def list_options(nodes):
    """Each option that a message names, with its file and the nodes around it."""
    for file, node, parents in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "opt":
            yield file, node.attr, parents
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "LazyText":
            yield from ((file, name, None) for name in re.findall("{(.*?)}", node.args[0].value))


def test_no_message_below_the_command_line_holds_a_flag(nodes):
    def is_flag(node):
        if isinstance(node, ast.Call):
            return getattr(node.func, "id", None) == "flag"
        if isinstance(node, ast.Attribute):
            return node.attr == "flag" and "option" in ast.unparse(node).casefold()
        return COMMAND_LINE.search(ast.unparse(node))

    found = {
        f"{file}:{node.lineno}"
        for file, node, parents in nodes
        if not file.startswith(("cli/", "spelling.py", *ONLY_FOR_HELP))
        and not is_for_commands(parents)
        and is_flag(node)
    }
    assert not found, "Write opt.half_life for --half-life: see streambayes/spelling.py."


def test_no_option_is_spelled_before_its_reader_is_known(nodes):
    functions = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
    at_import = [
        (file, name)
        for file, name, parents in list_options(nodes)
        if parents
        if not any(isinstance(each, functions) for each in parents)
        or any(isinstance(each, ast.arguments) for each in parents)
    ]
    assert at_import == [], "A constant message is a LazyText."


def test_each_option_that_a_message_names_exists_for_its_reader(nodes):
    of_commands = {name for command in COMMANDS.values() for name in command.options}
    of_python = {*calls.ESTIMATE_OPTIONS, *calls.AB_CALL_OPTIONS, *calls.BACKTEST_OPTIONS}
    for public in (sb.plan, sb.load_test, sb.Engine.load):
        of_python |= inspect.signature(public).parameters.keys()
    named = [
        (file, name, parents is not None and is_for_commands(parents))
        for file, name, parents in list_options(nodes)
    ]
    assert [each for each in named if each[1] not in of_commands] == []
    lacking = {
        (file, name)
        for file, name, only_for_commands in named
        if name not in of_python and not (only_for_commands or file.startswith(WITHOUT_PYTHON))
    }
    # That one refuses `--follow`, so only a command can get it.
    assert lacking == {("jobs/options/databases.py", "follow")}


@pytest.mark.parametrize("value", [*VALUES, True])
def test_python_and_toml_read_a_value_back(value):
    assert eval(f"dict({opt.half_life(value)})") == {"half_life": value}
    with as_command():
        use_config_keys({"half_life": "Half-Life"})
        assert tomllib.loads(opt.half_life(value)) == {"Half-Life": value}


def test_a_shell_reads_a_value_back():
    with as_command():
        lines = [opt.half_life(value) for value in [*VALUES, True] if "$" not in str(value)]
    texts = [["normal"], ["a > 15"], [","], ["0.001"], ["a,b"], ["x.y=é,b"], []]
    assert list(map(shlex.split, lines)) == [["--half-life", *text] for text in texts]


def test_a_command_is_seen_by_all_threads_and_a_request_by_its_own():
    with ThreadPoolExecutor(1) as pool:
        with as_command(), as_request("split"):
            assert (opt.split, opt.half_life) == ("`split`", "--half-life")
            assert pool.submit(lambda: opt.split).result() == "--split"
        assert pool.submit(lambda: opt.half_life).result() == "`half_life`"


def test_a_users_own_text_is_left_alone_and_survives_pickling():
    engine = sb.Engine("bernoulli", value="--by {model}")
    with pytest.raises(sb.DataError) as caught:
        engine.update({"--by {model}": [2]})
    message = str(pickle.loads(pickle.dumps(caught.value)))
    assert "--by {model} is 2" in message
    assert message.endswith('use model="poisson".')
