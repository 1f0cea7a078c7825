"""Parsing the command line, with flags and files in any order."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from ..version import __version__
from .flags import COMMANDS, Flag
from .values import UNIT

_FLAGS = {
    name: flag
    for command in COMMANDS.values()
    for group in command.groups.values()
    for flag in group
    for name in flag.names.split()
}
_IS_FLAG = re.compile(r"--|-[A-Za-z]")
_MODEL_FILE = re.compile(
    r"-|.*\.(lir|onnx|pb|onnxtxt|onnxtext|json|onnxjson|txtpb|textproto|prototxt|pbtxt)", re.I
)
# With one of these flags, a run is useful without a destination.
_SHOWS = """check dump_dir explain json print_after print_after_all print_changed report stats tune
    validate verify_each""".split()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"onnxlathe: error: {repr(message)[1:-1] if not message.isprintable() else message}\n")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """The arguments of one command. A mistake exits with one line and status 2."""
    flags, files = _separate(list(argv))
    name = files.pop(0) if files and files[0] in COMMANDS else "optimize"
    command, parser = COMMANDS[name], _parser(name)
    args, unknown = parser.parse_known_args(flags, argparse.Namespace(command=name))
    usage = f"the form is `onnxlathe {command.usage}`, and --help lists the flags"
    if unknown:
        parser.error(_unknown(unknown[0].partition("=")[0], name))
    if len(files) > len(command.files):
        parser.error(f"unexpected argument '{files[len(command.files)]}'; {usage}")
    for (attribute, _, _), path in zip(command.files, files, strict=False):
        setattr(args, attribute, path)
    if "check" in args:
        settings = (args.test_data, args.rtol, args.atol, args.custom_ops)
        args.check |= args.require_check or any(each is not None for each in settings)
    if name == "optimize":
        _settle_output(parser, args)
    if not getattr(args, "list_passes", False):
        for attribute, metavar, _ in command.files:
            optional = attribute == "destination" and any(getattr(args, each) for each in _SHOWS)
            if getattr(args, attribute) is None and not optional:
                parser.error(f"{metavar} is missing; {usage}")
    if name == "reduce" and args.judge is None:
        parser.error("--command is missing; give the line that fails, with {} for the model's path")
    if name == "inspect" and args.dot and args.json:
        parser.error("--dot and --json are mutually exclusive; give only one")
    return args


def _settle_output(parser: _Parser, args: argparse.Namespace) -> None:
    if not args.tune and (args.threads, args.tune_seconds) != (None, None):
        parser.error("--threads and --tune-seconds guide --tune; give that too")
    if args.output is not None:
        if args.destination is not None:
            parser.error(f"both '{args.destination}' and -o '{args.output}' name the result; give one")
        args.destination = args.output
    if args.save_as_external_data and args.inline_data:
        parser.error("--save-as-external-data and --inline-data are mutually exclusive; give only one")
    if args.data_file is not None and args.inline_data:
        parser.error("--data-file and --inline-data are mutually exclusive; give only one")
    if args.dump_format in ("onnx", "lir") and args.dump_dir is None:
        parser.error(f"--dump-format {args.dump_format} writes files; add --dump-dir DIR")
    if args.destination == "-" and (args.save_as_external_data or args.data_file is not None):
        parser.error("standard output has no data file beside it; give the path of a file")


def _separate(words: list[str]) -> tuple[list[str], list[str]]:
    """The flags, each as one `--flag=value`, and the other words.

    argparse would let `--skip a b in.onnx` swallow the file, so a list ends at what looks like one.
    """
    flags: list[str] = []
    files: list[str] = []
    while words:
        word = words.pop(0)
        if word == "--":
            return flags, files + words
        if not _IS_FLAG.match(word):
            files.append(word)
            continue
        name, equals, value = word.partition("=")
        flag = _FLAGS.get(name)
        if flag is None or flag.metavar is None or not (equals or (words and not _IS_FLAG.match(words[0]))):
            flags.append(word)
            continue
        given = [value if equals else words.pop(0)]
        if flag.metavar == "SIZE" and words and UNIT.fullmatch(words[0]):
            given[0] += words.pop(0)
        while flag.many and words and _continues(flag, words[0], not files):
            given.append(words.pop(0))
        flags += [f"{flag.names.split()[-1]}={each}" for each in given]
    return flags, files


def _continues(flag: Flag, word: str, no_file_yet: bool) -> bool:
    if flag.metavar == "FILE.npz":
        return word.lower().endswith(".npz")
    is_file = _MODEL_FILE.fullmatch(word) or (no_file_yet and (word in COMMANDS or os.path.isfile(word)))
    return not is_file and not _IS_FLAG.match(word)


def _unknown(word: str, name: str) -> str:
    import difflib

    homes = {
        key: [each for group in command.groups.values() for flag in group for each in flag.names.split()]
        for key, command in COMMANDS.items()
    }
    if others := [f"`onnxlathe {COMMANDS[key].usage}`" for key, flags in homes.items() if word in flags]:
        return f"{word} is not a flag of this command; it belongs to {' and '.join(others)}"
    close = difflib.get_close_matches(word, homes[name], 1, 0.7)
    return f"unknown flag {word}; " + (f"did you mean {close[0]}?" if close else "--help lists the flags")


def _parser(name: str) -> _Parser:
    command = COMMANDS[name]
    others = [f"  onnxlathe {each.usage:<12}{each.summary}" for key, each in COMMANDS.items() if key != name]
    epilog = "\n".join(["other commands, each with its own --help:", *others]) if name == "optimize" else None
    parser = _Parser(
        "onnxlathe",
        f"onnxlathe {command.usage} [flags]",
        command.summary,
        epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"onnxlathe {__version__}")
    for attribute, metavar, text in command.files:
        parser.add_argument(attribute, metavar=metavar, help=text, nargs="?")
    for title, flags in command.groups.items():
        group = parser.add_argument_group(title)
        for flag in flags:
            kind: dict[str, Any] = {"metavar": flag.metavar} if flag.metavar else {"action": "store_true"}
            kind |= {"action": "extend", "nargs": "+"} if flag.many else flag.extra or {}
            group.add_argument(*flag.names.split(), help=flag.help, **kind)
    return parser
