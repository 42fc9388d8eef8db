"""`gpudoctor completion`: scripts that ask gpudoctor itself at each Tab, so that they never go stale.

typer's own would switch off fish's completion of files, and rebind PowerShell's Tab key.
"""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpudoctor.cli import COMPLETE, output
from gpudoctor.cli.app import COMMANDS, application
from gpudoctor.cli.help import summary
from gpudoctor.cli.shells import Shell, current_shell

if TYPE_CHECKING:
    from gpudoctor.catalog import Catalog

# Each gets lines of a word, a tab and a description. With no line, the shell completes file names.
_SCRIPTS: dict[Shell, str] = {
    "bash": r"""
_gpudoctor() {
    local line
    COMPREPLY=()
    while IFS= read -r line; do
        COMPREPLY+=("${line%%$'\t'*}")
    done < <("${1/#\~/$HOME}" "@COMPLETE@${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[@]:1:COMP_CWORD-1}" 2>/dev/null)
}
complete -o default -F _gpudoctor gpudoctor
""",
    "zsh": r"""
#compdef gpudoctor
_gpudoctor() {
    local -a found
    found=(${(f)"$(${~words[1]} "@COMPLETE@$PREFIX" "${(@Q)words[2,CURRENT-1]}" 2>/dev/null)"})
    if (( $#found )); then
        found=("${(@)found/$'\t'/:}")
        _describe gpudoctor found
    else
        compset -P '--*='
        _files
    fi
}
if [[ $funcstack[1] == _gpudoctor ]]; then
    _gpudoctor "$@"
else
    (( $+functions[compdef] )) || { autoload -Uz compinit && compinit -D }
    compdef _gpudoctor gpudoctor
fi
""",
    "fish": r"""
function __gpudoctor_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l found (gpudoctor "@COMPLETE@$current" $words[2..] 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path "$current" ''
    end
end
complete --command gpudoctor --no-files --arguments '(__gpudoctor_complete)'
""",
    "powershell": r"""
Register-ArgumentCompleter -Native -CommandName gpudoctor -ScriptBlock {
    param($current, $command, $cursor)
    $words = @($command.CommandElements | Select-Object -Skip 1 |
        Where-Object { $_.Extent.EndOffset -lt $cursor } | ForEach-Object { $_.Extent.Text })
    gpudoctor "@COMPLETE@$current" @words 2>$null | ForEach-Object {
        $word, $about = $_ -split "`t", 2
        [System.Management.Automation.CompletionResult]::new($word, $word, 'ParameterValue', "$about ")
    }
}
""",
}


def completion(
    shell: Annotated[Shell | None, typer.Argument(help="Default: the shell that runs this.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Print a shell's script for completing commands with Tab. No file is changed."""
    shell = shell or current_shell()
    script = _SCRIPTS[shell].lstrip().replace("@COMPLETE@", COMPLETE)
    if not output.emit({"shell": shell, "script": script}):
        output.verbatim(script)
        if sys.stdout.isatty():
            output.print_stderr("`gpudoctor completion --help` tells how to switch this on.", "dim")


def print_candidates(before: list[str], current: str) -> None:
    """Answer a completion script, with one candidate a line. Nothing is probed."""
    for word, description in candidates(before, current).items():
        if description:
            sys.stdout.write(f"{word}\t{description}\n")
        else:
            sys.stdout.write(f"{word}\n")


def candidates(before: list[str], current: str) -> dict[str, str]:
    """Return the words that could stand at the cursor, each with its description."""
    # bash makes three words of --os=linux.
    words = [word for word in before if word != "="]
    if current == "=":
        current = ""

    prefix = ""
    if current.startswith("--") and "=" in current:
        option, _, current = current.partition("=")
        words.append(option)
        prefix = f"{option}="

    words = _starting_with_command(words)
    if words and words[0] not in COMMANDS:
        return {}

    root = application(words[:1] or COMMANDS)
    matches = {}
    for word, description in _next_words(root, words, wants_option=current.startswith("-")).items():
        if word.startswith(current):
            matches[prefix + word] = description
    return matches


def _starting_with_command(words: list[str]) -> list[str]:
    """Drop what may come before a command, and supply `check` where only options are given."""
    while words and words[0] in ("-v", "--verbose", "help"):
        words = words[1:]
    if words and words[0].startswith("-"):
        return ["check", *words]
    return words


def _next_words(command: Any, words: list[str], wants_option: bool) -> dict[str, str]:
    """Follow `words` down from `command`, and return all that may come after them."""
    option_awaiting_value = None
    arguments_given = 0
    for word in words:
        if option_awaiting_value:
            option_awaiting_value = None
        elif word == "--":
            return {}
        elif word.startswith("-"):
            option_awaiting_value = _option_with_value(command, word)
        elif word in getattr(command, "commands", ()):
            command = command.commands[word]
        elif command.context_settings.get("allow_interspersed_args") is False:
            return {}  # the rest is the script's
        else:
            arguments_given += 1

    if option_awaiting_value:
        return _values(option_awaiting_value)
    if wants_option:
        return _option_names(command)
    if hasattr(command, "commands"):
        return {name: summary(subcommand) for name, subcommand in command.commands.items()}
    return _argument_values(command, arguments_given)


def _parameters(command: Any, kind: str) -> list[Any]:
    return [parameter for parameter in command.params if parameter.param_type_name == kind]


def _option_with_value(command: Any, name: str) -> Any:
    """Return the option of this name if it takes a value, else None."""
    for option in _parameters(command, "option"):
        if name in option.opts and not option.is_flag:
            return option
    return None


def _option_names(command: Any) -> dict[str, str]:
    names = {}
    for option in _parameters(command, "option"):
        if not option.hidden:
            longest_name = max(option.opts, key=len)
            names[longest_name] = summary(option)
    return names


def _argument_values(command: Any, arguments_given: int) -> dict[str, str]:
    for position, argument in enumerate(_parameters(command, "argument")):
        takes_any_number = argument.nargs < 0
        if position == arguments_given or takes_any_number:
            return _values(argument)
    return {}


def _values(parameter: Any) -> dict[str, str]:
    if parameter.name == "packages":
        from gpudoctor.db.load import load_catalog

        return dict.fromkeys(package_names(load_catalog()), "")
    # typer 0.29 has renamed `type`.
    value_type = getattr(parameter, "type_descriptor", None) or parameter.type
    choices = getattr(value_type, "choices", None) or ()
    return dict.fromkeys(map(str, choices), "")


def package_names(catalog: "Catalog") -> list[str]:
    """Return the names that `install` takes: frameworks, their companions and front ends."""
    from gpudoctor.catalog.frameworks import frameworks_by_name

    names = []
    for framework in frameworks_by_name(catalog).values():
        names += [framework.name, *framework.companions]
    for front_end in catalog.db.front_end:
        names.append(front_end.name)
    return names
