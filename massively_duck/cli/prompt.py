"""The shell at a terminal: history, multi-line input, highlighting and completion."""

import os
import re
from pathlib import Path

import duckdb
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.lexers import PygmentsLexer
from pygments.lexers.sql import SqlLexer

from massively_duck.cli.shell import COMMANDS, Shell
from massively_duck.cli.statements import split_input

# Matched against the reversed text before the cursor: a dot belongs to the word only if it starts the input.
_WORD = re.compile(r"^\w*\.$|^\w+")


def interact(shell: Shell) -> None:
    session: PromptSession[str] = PromptSession(
        "duck> ",
        prompt_continuation="  ... ",
        multiline=Condition(lambda: not split_input(session.default_buffer.text).complete),
        history=_history(),
        lexer=PygmentsLexer(SqlLexer),
        completer=word_completer(shell),
        complete_while_typing=False,
    )
    print("End a statement with a semicolon. Tab completes, .help lists the commands, and Ctrl-D leaves.")
    while not shell.finished:
        try:
            shell.run_script(session.prompt())
        except KeyboardInterrupt:
            print("Interrupted.")
        except EOFError:
            return


def word_completer(shell: Shell) -> WordCompleter:
    with duckdb.connect() as scratch:
        vocabulary = scratch.sql("""
            select keyword_name from duckdb_keywords()
            union select function_name from duckdb_functions() where function_type = 'aggregate'
            order by all""").fetchall()
    fixed_words = [*COMMANDS, *(word for (word,) in vocabulary)]
    return WordCompleter(
        lambda: list(dict.fromkeys([*shell.catalog_words(), *fixed_words])), ignore_case=True, pattern=_WORD
    )


def _history() -> History:
    try:
        path = Path(os.environ.get("MASSIVELY_DUCK_HISTORY") or Path.home() / ".massively_duck_history")
        # Statements may hold secrets.
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    except (OSError, RuntimeError) as error:
        print(f"History will not be kept: {error}")
        return InMemoryHistory()
    return FileHistory(path)
