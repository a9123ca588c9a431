"""Users' text, made inert for the place where it is shown."""

import re
import unicodedata

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$"},
    **{"`": r"\textasciigrave{}", "µ": r"$\mu$", "×": r"$\times$"},  # noqa: RUF001
}
_DEFAULT_LETTERS = set(
    "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿĆćČčĚěĞğŁłŃńŇňŐőŒœŘřŚśŞşŠšŮůŰűŹźŻżŽž°"
)
"""What pdfLaTeX can set beyond ASCII without a package."""
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau "
    "upsilon phi chi psi omega"
)
_LATEX |= {chr(0x3B1 + n): f"$\\{name}$" for n, name in enumerate(_GREEK.split()) if name != "o"}
_DIRECTION_MARKS = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
_LOOK_ALIKES = str.maketrans(
    "АВЕЅІЈКМНОРСТУХҺԚԜӀавеѕіјкмнорстухһԁԛԝӏΑΒΕΖΗΙΚΜΝΟΡΤΥΧαγικνορυχıɑɡ0",  # noqa: RUF001
    "abesijkmhopctyxhqwlabesijkmhopctyxhdqwlabezhikmnoptyxayikvopuxiago",
)
"""Cyrillic, Greek and other characters, and the Latin letters that they are drawn like."""
_UNSEEN = re.compile("[\u0300-\u036f\u115f\u1160\u2800\ufe00-\ufe0f\U000e0100-\U000e01ef]")
"""Accents, and the blank characters that Unicode counts as letters, marks or symbols."""


def name_key(name: str) -> str:
    """What names share that differ only in case, accents, spaces, punctuation or look-alike letters."""
    plain = _UNSEEN.sub("", unicodedata.normalize("NFKD", name)).translate(_LOOK_ALIKES).casefold()
    visible = "".join(char for char in plain if unicodedata.category(char)[0] in "LMNS")
    return re.sub("[i1|]", "l", visible).replace("rn", "m")


def printable(text: str, keep: str = "") -> str:
    """`text` with its control characters written as escapes, except for those in `keep`.

    A name from a stranger's file then cannot move the cursor or recolour a terminal.
    """
    if text.isprintable():
        return text

    def is_active(character: str) -> bool:
        return unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") or character in _DIRECTION_MARKS

    return "".join(ascii(char)[1:-1] if is_active(char) and char not in keep else char for char in text)


def as_text_cell(text: str) -> str:
    """`text` as a CSV cell, with a leading apostrophe if a spreadsheet would run it as a formula."""
    return "'" + text if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def from_text_cell(cell: str) -> str:
    """The text of a CSV `cell`, without the apostrophe that `as_text_cell` puts before a formula."""
    return cell[1:] if cell.startswith("'") and as_text_cell(cell[1:]) == cell else cell


def code_point(character: str) -> str:
    """What stands for a `character` that a font lacks, as in `[U+4E2D]`."""
    return f"[U+{ord(character):04X}]"


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    if character in _DEFAULT_LETTERS:
        return character
    # pdfLaTeX stops at a character that it does not know. Only the Unicode engines define \Uchar.
    return rf"\ifdefined\Uchar {character}\else{{{code_point(character)}}}\fi{{}}"


def as_latex(text: str) -> str:
    """`text` escaped so that LaTeX prints it literally, or under pdfLaTeX a rare sign's code point."""
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", printable(text))))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # Two in a row would become a dash or a quotation mark.


def as_markdown(text: str) -> str:
    """`text` escaped so that it starts no Markdown link, emphasis, HTML tag or table cell."""
    return "".join("\\" + char if char in "\\`*_[]<>|&~$" else char for char in printable(text))


def is_web_address(text: str) -> bool:
    """Whether `text` may become a link: an http or https address with a host, and nothing hidden in it."""
    return text.isprintable() and bool(re.fullmatch(r"https?://[^\s/\\?#@]+([/?#]\S*)?", text, re.IGNORECASE))
