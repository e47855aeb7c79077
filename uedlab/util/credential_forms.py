"""Telling a credential from a game's keys and tokens, by its name and by its form.

To hide a setting that is none has a price too: runs that differ only in it look like one
experiment, and open elsewhere only with an environment variable.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_OWNERS = "api|access|auth|oauth|client|account|app|secret|session|refresh|private|licen[cs]e"
_SERVICES = (
    "openai|anthropic|claude|gemini|google|gcp|azure|aws|cohere|mistral|groq|openrouter|deepseek"
    "|huggingface|hf|wandb|comet|neptune|mlflow|clearml|kaggle|github|gitlab|slack|discord|telegram"
    "|stripe|twilio|sendgrid|datadog|sentry|mapbox|alpaca|binance|service|deploy|consumer"
)
_NEVER_IN_GAMES = re.compile(
    r"pass_?(word|wd|phrase|code)s?(?![a-z])|(^|_)("
    r"pwd|pw|jwt|psk|credentials?|creds|authorization|webhook"
    rf"|({_OWNERS}|{_SERVICES}|subscription|ssh|signing|encryption|master)_?keys?"
    rf"|({_OWNERS}|{_SERVICES}|bearer|bot|hub|sas|security)_?(token|secret)s?"
    r")(?![a-z])"
)
_SECRET = re.compile(r"(^|_)(secrets?|cookies?)(_id|_hash|_value|_string)?$")
# What follows the name of a credential in that of a setting about it, as in `password_length`.
_ABOUT = re.compile(r"_(len|length|size|count|file|path|dir|type|env|name|required|ttl|timeout)$")
# These also name things in games and languages.
_TOKEN = re.compile(r"(^|_)(token|auth|pass|bearer)(_?\d+)?$")
_SPECIAL_TOKEN = re.compile(r"(^|_)(eos|bos|pad|unk|sep|cls|mask|start|end|stop)_token$")
_KEY = re.compile(r"(^|_)(keys?|tokens|sig|signature)(_?\d+)?$")
_PLAIN_WORD = re.compile(r"[^\W\d_]{1,7}|<.*>|.{1,3}")
_LOGIN = re.compile(r"(^|_)(auth|login)$")
# Under these names, `user:password` is a login. Two numbers are the ids of a user and a group.
_USER = re.compile(r"(^|_)(log[io]n|user|username|userinfo|userpass|userpwd|account)s?$")
_USER_AND_PASSWORD = re.compile(r"(?!\d+:\d+(\s|$))[^\s:/]*:(?!//)\S")
# No name has a long run of letters and digits in turn, unless it ends in a size, as `maze13x13`.
_JUMBLE = re.compile(r"(?<![^\W_])(?![A-Z]?[a-z]*\d+x\d+(?![^\W_]))(?=[^\W_]{9})[^\W_]*\d[A-Za-z]")
# The fields of a mapping such as `{name: API_TOKEN, value: ...}`.
_LABEL_FIELD = re.compile(r"(^|_)(name|key|header|var|variable)$")
_VALUE_FIELD = re.compile(r"(^|_)(value|val)$")
# One-letter options that take a password, by the program that has them.
_PASSWORD_OPTIONS = {"mysql": "-p", "sshpass": "-p", "login": "-p", "redis-cli": "-a"}
_WORD_IN_SHELL = r"""(?:"[^"]*"|'[^']*'|\S+)"""

# Each has the credential as its group `value`. A password may hold any character, `@` included.
_FORMS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"://[^/\s:]*:(?P<value>.+)@",
        r"://(?P<value>[^/\s:@]{16,})(?::.*)?@",  # a token in the place of the user
        r"^[\w.-]+:(?!//)(?P<value>\S+)@(?:tcp\(|[\w.-]+[:/])",  # a login without a scheme
        # `curl -u user:password`
        r"(?<!python)(?<!python3)\s-[sSLkfv]*[uU]\s*"
        rf"(?={_USER_AND_PASSWORD.pattern})(?P<value>{_WORD_IN_SHELL})",
        *(
            rf"\b{program}\s(?:[^;|&]*?\s)??{option}\s*(?P<value>{_WORD_IN_SHELL})"
            for program, option in _PASSWORD_OPTIONS.items()
        ),
        r"(?:hooks\.slack\.com/services|/api/webhooks)/(?P<value>[\w/-]+)",
        r"(?i:\bbearer) +(?P<value>(?=\S*\d)\S{8,})",
        r"(?P<value>-----BEGIN [A-Z ]*PRIVATE KEY.*)",
        r"\b(?P<value>(?:sk-|hf_|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AIza)"
        r"(?=[\w-]*[A-Z\d])[\w-]{20,})",
        r"\b(?P<value>AKIA[A-Z\d]{16}|eyJ[\w-]+\.eyJ[\w.-]+)",
    )
]
# A name and its value, as in a query, a connection string, a header, JSON or a command line.
# A bare colon needs a blank after it, unlike that of `module:Class`.
_PAIR = re.compile(
    r"""(?<![\w-])(?:(?P<name>[\w-]+)(?:["']?\s*=|(?:["']\s*:|:(?=\s))(?!\s*[\[{]))"""
    r"|--(?P<flag>[\w-]+)\s)\s*"
)
_QUOTED = re.compile(r"""\"(?:\\.|[^"\\])*"|'(?:\\.|''|[^'\\])*'|\{[^}]*\}""")
_END_OF_VALUE = re.compile(r"[&;,\s]+[\w-]+=|;[\w ]+=|,\s+[\w-]+:|\s+--\w|\n|\Z")


def words(name: Any) -> str:
    """`X-Api-Key` and `apiKey` as `x_api_key` and `api_key`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", str(name)).lower().strip("_")


def is_never_part_of_a_game(name: str) -> bool:
    """Whether this name, as `words` gives it, can only be that of a credential."""
    return bool(_NEVER_IN_GAMES.search(name)) and not _ABOUT.search(name)


def holds_credentials(name: str) -> bool:
    """Whether everything in a list or a mapping of this name is a credential."""
    return is_never_part_of_a_game(name) or bool(_SECRET.search(name) or _LOGIN.search(name))


def names_in_list(name: str, items: Sequence[Any], is_secret: bool) -> list[str]:
    """A name for each item. In `["--password", x]` and a header's pair, the item before has it."""
    if is_secret and len(items) > 1:  # each needs an environment variable of its own
        return [f"{name}_{place + 1}" for place in range(len(items))]
    names = [name] * len(items)
    for place, label in enumerate(items[:-1]):
        if isinstance(label, str) and re.fullmatch(r"--[\w-]+", label):
            names[place + 1] = words(label)
        elif label in ("-u", "-U") and "python" not in str(items[0]):
            names[place + 1] = "user"
        elif any(label == option and tool in items for tool, option in _PASSWORD_OPTIONS.items()):
            names[place + 1] = "password"
    if len(items) % 2 == 0:  # names and values in turn
        for place in range(0, len(items), 2):
            if isinstance(items[place], str) and is_never_part_of_a_game(words(items[place])):
                names[place + 1] = words(items[place])
    return names


def names_in_mapping(mapping: Mapping[Any, Any]) -> dict[Any, str]:
    """A name for each entry. In `{name: API_TOKEN, value: x}`, the entry beside it has it."""
    names = {key: words(key) for key in mapping}
    for key, name in names.items():
        if _VALUE_FIELD.search(name):
            labels = [mapping[other] for other in mapping if _LABEL_FIELD.search(words(other))]
            if labels and isinstance(labels[0], str) and _may_name_one(words(labels[0])):
                names[key] = words(labels[0])
    return names


def is_named_pair(item: Any) -> bool:
    """Whether an item of a list is `[name, value]`, with a name that a credential may have."""
    is_pair = isinstance(item, list | tuple) and len(item) == 2
    return is_pair and isinstance(item[0], str) and _may_name_one(words(item[0]))


def _may_name_one(name: str) -> bool:
    return holds_credentials(name) or any(form.search(name) for form in (_TOKEN, _KEY, _USER))


def is_credential(name: str, value: str | float) -> bool:
    """Whether the whole of this text or number is one."""
    if is_never_part_of_a_game(name):
        return True
    is_token = bool(_TOKEN.search(name)) and not _SPECIAL_TOKEN.search(name)
    if not isinstance(value, str):
        digits = len(str(value)) if isinstance(value, int) else 0
        if name == "pin":
            return digits >= 4
        return digits >= 6 and (is_token or bool(_SECRET.search(name)))
    if _SECRET.search(name) or (_USER.search(name) and _USER_AND_PASSWORD.match(value)):
        return True
    if is_token:
        return not _PLAIN_WORD.fullmatch(value)
    if name == "pin":
        return value.isdigit() and len(value) >= 4
    # A `key` is more often a dict's or a door's, so its value must look random.
    if not _KEY.search(name) or name == "keys":  # the flag for a keyboard
        return False
    is_long_and_mixed = len(value) >= 16 and re.search(r"\d|[a-z][A-Z]{2}", value)
    return bool(is_long_and_mixed or _JUMBLE.search(value))


def spans_in(text: str) -> Iterator[tuple[int, int]]:
    """Where each credential inside a longer text starts and stops. They may overlap."""
    for form in _FORMS:
        for found in form.finditer(text):
            yield found.span("value")
    for pair in _PAIR.finditer(text):
        name = words(pair["name"] or pair["flag"])
        start, stop = _span_of_value(text, pair.end())
        is_in_query = text[pair.start() - 1 : pair.start()] in ("?", "&")
        is_key = is_in_query and bool(_TOKEN.search(name) or _KEY.search(name))
        if start < stop and (is_key or is_credential(name, text[start:stop])):
            yield start, stop


def _span_of_value(text: str, start: int) -> tuple[int, int]:
    """It ends with its quotes, or else where the next name begins."""
    quoted = _QUOTED.match(text, start)
    if quoted:
        return quoted.start() + 1, quoted.end() - 1
    end = _END_OF_VALUE.search(text, start)
    assert end is not None
    return start, end.start()
