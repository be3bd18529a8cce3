"""Keeping passwords and tokens out of results, tables, reports and messages, which people send to others."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import sys
from typing import Any, Collection, Iterable, Iterator, Mapping, Sequence

MASK = "***"
# These parameters are shell text, in which a secret can have any form.
SHELL_PARAMETERS = ("additional_job_config", "preprocess", "measurement", "postprocess")
_SITE_COMMANDS = ("NODE_POWER_COMMAND", "POWER_LIMIT_COMMAND")  # as keys of a site, and as variables
_DIGEST = re.compile("sha256:[0-9a-f]{64}")

# A name is judged by its words. These make it a secret's wherever they stand.
_SECRET_WORD = re.compile(r"passw(or)?d|passphrase|passcode|secret|credential|(api|access|private)key|authori[sz]ation")
# These do so at its end, unless the word before gives them their meaning in machine learning.
_SECRET_ENDING = re.compile(
    r"\w*token|key|(db|bmc|ipmi|ssh)?pass|pw|pwd|auth|pat|cookie|sig|signature|webhook|creds|bearer|jwt"
)
_HARMLESS_BEFORE = re.compile(
    "per|first|last|next|start|end|stop|max|min|num|pad|eos|bos|eot|eod|unk|sep|cls|mask|special|image|video|audio|"
    "text|json|label|input|output|target|prompt|response|question|answer|content|messages?|column|field|"
    "sort|split|forward|backward|single|multi|two|class|placeholder|initializer|low|high|opt|compiler|no"
)
# A `data_key` picks an entry, but a `data_token` opens a service.
_HARMLESS_BEFORE_KEY = re.compile("data|metric|group|cache|state|model|dataset|config|task|cond|stage|monitor")
# No list has all such words. But a service issues no `mean` or `<think>`, so these endings keep a plain value,
# unless the name also says what it opens, as that of a key which a person chose does.
_AMBIGUOUS_ENDING = re.compile(r"n?token|key|pat|sig|signature")
_ACCESS_WORD = re.compile(
    "api|access|o?auth|private|bearer|refresh|session|login|admin|master|client|server|service|app|bot|db|ssh|"
    "licen[cs]e|(en|de)crypt(ion)?|signing|hub|hf|huggingface|wandb|comet|mlflow|openai|git(hub|lab)?|aws|azure"
)
_PLAIN = re.compile(r"(?=.{1,12}$)[a-z]+([_./,-][a-z]+)?|.{1,5}|<[^\s<>]{1,24}>|\[[A-Z_]+\]|\*\.\w+|\d{1,13}")
# Anywhere else in a name, these words make a secret of a value that looks generated, as in API_KEY_PROD=3f9a...
_HINT = re.compile(r"\w*(token|key)s?")
_GENERATED = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12}")
# A person may choose a short number as a password. No service issues one as a key or a token.
_CHOSEN = re.compile("pass|pw|secret|credential")
_QUANTITY = re.compile(r"(\d{1,5}(\.\d+)?|\d{1,3}(_?000)+)(e-?\d{1,2}|[kmbgt])?", re.IGNORECASE)
_FRACTION = re.compile(r"-?\d{1,2}\.\d+")
# These say where a secret is, or something about it.
_HARMLESS_ENDING = ("file", "path", "dir", "env", "stdin", "size", "len", "length", "dim", "type", "weight", "scale")
_SWITCH = re.compile(r"true|false|none|null|yes|no|\d{1,3}", re.IGNORECASE)
_LOGIN = re.compile(r"((?!\d+:)[^\s:]+:)(?!//)(.+)")  # USER:PASSWORD, and not UID:GID
_PLACEHOLDER = re.compile(r"\{(\w+)\}")

_NAME = re.compile(
    r"""(?<![\w.-]) (?:
        (?P<assigned> -{0,2} [A-Za-z_][\w.-]* ) =
      | (?P<flag> --? [A-Za-z][\w.-]* ) (?: ['"], [ ] | [ \t]+ ) (?! ['"]? -- | [ \t] )  # also in a list's repr
      | (?P<json> [A-Za-z_][\w.-]* ) \\? ['"] [ ]* : [ ]*
      | (?: (?<=[{,]) | (?<=,[ ]) ) (?P<yaml> [A-Za-z_][\w.-]* ) : [ ]+ (?= [^{}]* } )
      | (?P<header> [A-Za-z]+ [-_] [\w-]+ | (?i: Authorization | Cookie | ApiKey ) ) : [ ]*
        (?: (?i: Bearer | Basic | token | Api-?Key | Key | Negotiate ) [ ]+ )?
    )""",
    re.VERBOSE,
)
# In a command, a name may be a word like any other, as in `--set api_key X`. In a message, that would be prose.
_WORD = r"[A-Za-z_][\w./-]*"
_WORD_NAME = re.compile(
    rf"""(?<![\w./:@$<{{-]) (?P<word> {_WORD} ) (?: ['"],[ ] | [ \t]+ (?: [=:] [ \t]* )? | : [ \t]* )
    (?! ['"]? (?: -- | -\w \b ) | [\s=:&|;<>\\#] | // )""",
    re.VERBOSE,
)
_SECRET_NOUN = re.compile(r"\w*(passw(or)?d|passphrase|passcode|secret|(api|access|private)key)")
_VALUE = re.compile(r"""(?:'[^']*'|"[^"]*")+|['"]?(?:'"'"'|\\.|[^\s'"])+""")
_WORD_VALUE = re.compile(rf'"[^"]*"|{_VALUE.pattern}')
_QUERY_VALUE = re.compile(r"""[^\s'"&#]+""")
# What is a secret by its own form or its place. The first group is masked.
_FORMS = (
    r"""://([^\s/'"]+)@(?!sha256:)""",  # that is an image's digest
    r"""://([^\s/:@'"]+:(?!\d+/)[^\s@'"]+)@(?!sha256:)""",  # a password with a slash
    r"""(?i)(?<![^'"])cookie: *([^'"]+)""",
    r"\bwandb login +(?:--\S+ +)*(\w[\w-]{7,})",
    r"://(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]+)",
    r"\b(?:Bearer) +([\w.~+/=-]{8,})",
    r"\b((?:hf|gh[pousr]|github_pat)_[A-Za-z0-9]{20}\w*|glpat-[\w-]{20,}|sk-[\w-]*[A-Za-z0-9]{20}[\w-]*)",
    r"\b(AKIA[A-Z0-9]{16}|xox[abp]-[\w-]{10,}|eyJ[\w-]{10,}\.eyJ[\w-]+\.[\w-]+)",
    r"""(?<!\S)(?:-u ?|--(?:proxy-)?user[ =])['"]?(?!\d+:)[^\s:'"]+:(?!//)([^\s'"]+)""",
    r"""\b(?:ipmitool\b[^\n;|]*? -P|(?:ipmi-\w+|sshpass)\b[^\n;|]*? -p) *('[^']*'|[^\s'"]+)""",
    r"""\b(?:mysql\w*|(?:docker|podman|registry|remote) login)\b[^\n;|]*? -p *('[^']*'|[^\s'"]+)""",
    # The arguments of a site's command: as an energy method, in a job script, and as older releases named it.
    r"""(?<=')command:[^\s']+ ((?:'"'"'|[^'])+)""",
    r"""(?<=")command:[^\s"]+ ([^"]+)""",
    r"""_POWER_(?:LIMIT_)?COMMAND='[^\s']+ ((?:'"'"'|[^'])+)""",
    r"`[^\s`]+ ([^`]+)` (?:ended with code|cannot be started|did not end within|took \d)",
)
_BY_FORM = [re.compile(pattern) for pattern in _FORMS]
_MOST_CACHED = 1000  # characters
_LEAST_KNOWN = 6  # a shorter secret is not looked for apart from its name, since it would match common text
# The parts of a result or a rank's record that hold what a user gave, and those that quote messages.
_GIVEN = ("spec", "settings", "labels", "provenance")
_QUOTING = ("reason", "notes", "reasons", "title")


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


@functools.lru_cache(maxsize=4096)
def _may_hold_secret(name: str) -> bool:
    """Whether some value would be a secret under this name."""
    words = _words(name)
    if not words or words[-1] in _HARMLESS_ENDING or name == "PWD":
        return False
    return _is_secret_name(name) or any(map(_HINT.fullmatch, words))


def _is_secret_name(name: str) -> bool:
    """Whether the name alone says that a flag, a variable or a setting holds a secret."""
    words = _words(name)
    if any(map(_SECRET_WORD.search, words)):
        return True
    before = words[-2] if len(words) > 1 else ""
    if before in ("api", "access", "auth") and words[-1] in ("keys", "tokens"):
        return True
    if _HARMLESS_BEFORE.fullmatch(before) or (words[-1] == "key" and _HARMLESS_BEFORE_KEY.fullmatch(before)):
        return False
    return bool(_SECRET_ENDING.fullmatch(words[-1]))


def _is_secret(name: str, value: str) -> bool:
    """A switch such as `use_auth_token=True` is none, and neither is a placeholder that stands for one."""
    if not value or not _may_hold_secret(name) or _PLACEHOLDER.fullmatch(value):
        return False
    if _FRACTION.fullmatch(value) or (_QUANTITY.fullmatch(value) and not _CHOSEN.search(name.lower())):
        return False
    if not _is_secret_name(name):
        return bool(_GENERATED.search(value)) and not value.startswith(("/", "./", "../"))
    if _is_ambiguous(name) and _is_plain_value(value):
        return False
    return bool(_SECRET_WORD.search(name.lower())) or not _SWITCH.fullmatch(value)


def _is_ambiguous(name: str) -> bool:
    """Whether a secret-looking name could as well be that of a setting, as `pool_token` or `caption_key` is."""
    words = _words(name)
    if len(words) == 1 or any(_SECRET_WORD.search(word) or _ACCESS_WORD.fullmatch(word) for word in words):
        return False
    return bool(_AMBIGUOUS_ENDING.fullmatch(words[-1]))


def _is_plain_value(value: str) -> bool:
    return bool(_PLAIN.fullmatch(value)) and not _SECRET_WORD.search(value)


def _is_secret_after_word(word: str, value: str) -> bool:
    """Judges a word by the one before it, which may be no name at all, as in `--level token data/c4.bin`."""
    if not _is_secret(word, value) or _SWITCH.fullmatch(value):
        return False
    words = _words(word)
    if _SECRET_NOUN.fullmatch(words[-1]) or (_is_secret_name(word) and any(map(_ACCESS_WORD.fullmatch, words[:-1]))):
        return True
    if _is_plain_value(value) or re.search("[/=]", value):
        return False
    return words == ["token"] or words[-1] in ("pass", "pw", "pwd") or bool(_GENERATED.search(value))


def _named_values(text: str, names: re.Pattern[str]) -> Iterator[tuple[str, int, int]]:
    """Yields each secret-looking name in a text, with the start and the end of its value."""
    for match in names.finditer(text):
        name, start = match[match.lastgroup or 0], match.end()
        if not _may_hold_secret(name):
            continue
        before = text[max(0, match.start() - 1) : match.start()]
        pattern = _VALUE
        if match.lastgroup == "word":
            pattern = _WORD_VALUE
        elif before in ("?", "&"):
            pattern = _QUERY_VALUE
        elif before in ("'", '"') and match["assigned"] and text[start : start + 1] not in ("'", '"'):
            pattern = re.compile(f"""(?:'"'"'|[^{before}])+""")  # the quotes are around the name and the value
        if value := pattern.match(text, start):
            quotes = int(len(value[0]) > 1 and value[0][0] == value[0][-1] and value[0][0] in "'\"")  # they are kept
            yield name, start + quotes, value.end() - quotes


def _secret_spans(text: str, may_be_command: bool) -> list[tuple[int, int]]:
    spans = []
    for pattern in _BY_FORM:
        spans += [match.span(1) for match in pattern.finditer(text)]
    for name, start, end in _named_values(text, _NAME):
        if _is_secret(name, text[start:end].strip("'\"")):
            spans.append((start, end))
    if may_be_command:
        for name, start, end in _named_values(text, _WORD_NAME):
            if _is_secret_after_word(name, text[start:end].strip("'\"")):
                spans.append((start, end))
    return sorted(spans)


def mask(text: str, known: Iterable[str] = (), *, may_be_command: bool = False) -> str:
    """Returns the text without what looks like a secret, and without the `known` secrets wherever they stand."""
    for secret in sorted(known, key=len, reverse=True):
        if len(secret) >= _LEAST_KNOWN:
            text = text.replace(secret, MASK)
    if len(text) < _MOST_CACHED and _is_plain("", text):
        return text
    parts, done = [], 0
    for start, end in _secret_spans(text, may_be_command):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def mask_message(text: str, known: Iterable[str] = ()) -> str:
    """Masks a text that may quote any error, and so also the secrets in this process's variables and arguments."""
    variables = [value for name, value in os.environ.items() if _is_secret(name, value) and value[0] != "/"]
    return mask(text, [*known, *variables, *_secrets_of_arguments(tuple(sys.argv))])


@functools.lru_cache(maxsize=1)
def _secrets_of_arguments(argv: tuple[str, ...]) -> set[str]:
    return secrets_in(argv)


def hide_arguments(text: str, argv: Sequence[str]) -> str:
    """Masks the arguments of a site's command in what it printed. Any of them may be a password."""
    words = list(argv[1:])
    for argument in argv[1:]:  # in a script, as after `sh -c`, only the options and their values count
        words += re.findall(r"(?<!\S)-\S+(?:\s+[^-\s]\S*)?|\S+[=:@]\S+", argument)
    pieces = set(words)
    for word in words:
        if len(word.split()) == 1 or word.startswith("-"):
            for piece in re.split(r"""[\s=:@,;'"]+""", word):
                pieces.add(re.sub(r"^-\w", "", piece))  # as in -Psecret
    for piece in sorted(pieces, key=len, reverse=True):
        if len(piece) > 2 and not re.fullmatch("--[a-z-]+", piece):
            text = re.sub(rf"(?:(?<![A-Za-z0-9])|(?<=-\w)){re.escape(piece)}(?![A-Za-z0-9])", MASK, text)
    return mask_message(text)


@functools.lru_cache(maxsize=4096)
def _is_plain(name: str, text: str) -> bool:
    """Whether a value surely has no secret. Thousands of results repeat the same few values."""
    if _may_hold_secret(name) or name.upper().endswith(_SITE_COMMANDS) or "{" in text:
        return False
    return not _secret_spans(text, may_be_command=True)


class _Masker:
    """Masks the texts in nested lists and dicts, and remembers the secrets that it has found."""

    def __init__(self, value: Any) -> None:
        self.found: set[str] = set()
        self._flags: dict[str, set[str]] = {}  # the secret-looking flags that a command gives each parameter to
        name = "command" if isinstance(value, (list, tuple)) else ""
        self.masked = self._walk(value, name)
        if self._flags:
            self.masked = self._walk(value, name)

    def _walk(self, value: Any, name: str = "") -> Any:
        if isinstance(value, str):
            return self._text(value, name)
        if isinstance(value, dict):
            shown = dict(value)
            for key, item in value.items():
                if item and not isinstance(item, (int, float)):
                    shown[key] = self._walk(item, "" if key == "key" else str(key))  # that is a metric's
            return shown
        if isinstance(value, (list, tuple)):
            if name.upper().endswith(_SITE_COMMANDS) and len(value) > 1:
                self.found.add(" ".join(value[1:]))
                return [value[0], MASK]
            return [self._word(item, before, name) for before, item in zip([None, *value], value)]
        return value

    def _word(self, word: Any, before: Any, list_name: str) -> Any:
        """Mask one entry of a list.

        A list may be a command, or `NAME=VALUE` settings. No quotes then say where a value ends.
        """
        if not isinstance(word, str):
            return self._walk(word)
        if list_name == "energy_methods" and word.startswith("command:") and len(word.split()) > 1:
            program, arguments = word.split(maxsplit=1)
            self.found.add(arguments)
            return f"{program} {MASK}"
        if before in ("-u", "--user", "--proxy-user") and (login := _LOGIN.fullmatch(word)):
            self.found.add(login[2])
            return login[1] + MASK
        if isinstance(before, str) and not word.startswith("--"):
            if _PLACEHOLDER.fullmatch(word) and _may_hold_secret(before):
                self._flags.setdefault(word[1:-1], set()).add(before)
            if re.fullmatch(r"--?[\w.-]+", before):
                return self._text(word, before)
            name = re.fullmatch(rf"(?:--[\w-]+=)?({_WORD}):?", before)
            if name and list_name == "command" and _is_secret_after_word(name[1], word):
                self.found.add(word)
                return MASK
        if assignment := re.fullmatch(r"([\w.+/-]+)=(.*)", word, re.DOTALL):
            return f"{assignment[1]}={self._text(assignment[2], assignment[1])}"
        return self._text(word, list_name)

    def _text(self, text: str, name: str) -> str:
        if len(text) < _MOST_CACHED and not self._flags and _is_plain(name, text):
            return text
        if name.upper().endswith(_SITE_COMMANDS) and len(text.split()) > 1:
            self.found.add(text)
            return f"{text.split()[0]} {MASK}"
        if any(_is_secret(each, text) for each in (name, *self._flags.get(name.strip("{}"), ()))):
            self.found.add(text)
            return MASK
        for start, end in _secret_spans(text, may_be_command=True):
            secret = text[start:end].strip("'\"")
            self.found.update([secret, secret.partition(":")[2] or secret])  # a URL's is USER:PASSWORD
        if "{" in text:
            for flag, start, end in (*_named_values(text, _NAME), *_named_values(text, _WORD_NAME)):
                for parameter in _PLACEHOLDER.findall(text[start:end]):
                    self._flags.setdefault(parameter, set()).add(flag)
        return mask(text, may_be_command=True)


def masked(value: Any) -> Any:
    """Returns a copy of nested lists and dicts without their secrets."""
    return _Masker(value).masked


def secrets_in(value: Any) -> set[str]:
    return _Masker(value).found - {MASK}


def holds_secrets(value: Any) -> bool:
    """Whether a file with these lists and dicts must be for its owner only."""
    return bool(secrets_in(value))


def has_shell_text(parameters: Mapping[str, str]) -> bool:
    return any(parameters.get(name) for name in SHELL_PARAMETERS)


def with_digests(parameters: Mapping[str, str]) -> dict[str, str]:
    """Returns a job's parameters with digests in place of shell text. They still tell whether two runs had the same."""
    stored = dict(parameters)
    for name in SHELL_PARAMETERS:
        if stored.get(name) and not _DIGEST.fullmatch(stored[name]):
            stored[name] = "sha256:" + hashlib.sha256(stored[name].encode(errors="backslashreplace")).hexdigest()
    return stored


def without_secrets(record: dict[str, Any], known: Collection[str] = ()) -> dict[str, Any]:
    """Returns a result or a rank's record as it may be shown. Doing so twice changes nothing more."""
    given = {name: record[name] for name in _GIVEN if name in record}
    provenance = given.get("provenance")
    if isinstance(provenance, dict) and isinstance(provenance.get("parameters"), dict):
        given["provenance"] = {**provenance, "parameters": with_digests(provenance["parameters"])}
    masker = _Masker(given)
    secrets = {*known, *masker.found}
    shown = {**_with_masked_messages(record, secrets), **masker.masked}
    if isinstance(record.get("description"), dict):
        shown["description"] = _with_masked_messages(record["description"], ())
    if isinstance(record.get("energy"), dict):
        shown["energy"] = _with_masked_messages(record["energy"], secrets)
    return shown


def _with_masked_messages(section: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    shown = dict(section)
    for name in _QUOTING:
        messages = section.get(name)
        if isinstance(messages, str):
            shown[name] = mask(messages, known)
        elif isinstance(messages, list):
            shown[name] = [mask(text, known) if isinstance(text, str) else text for text in messages]
    return shown
