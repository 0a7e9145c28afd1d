"""Seeded texts that reach the corners of tokenizers."""

import random
import unicodedata

WORDS = """
the a of to and in is that it was for on are with as they be at one have this from by not but what
all were when we there can an your which their said if do will each about how up out them then she
agent reward policy door key drawer kitchen table north south open close pick put take examine go
gradient tokenizer unbelievable internationalization naïve café Zürich São façade jalapeño Straße
I'm you're it's don't we'll they've he'd I'M DON'T It'S 'tis o'clock rock'n'roll it’s '\u017f
""".split()  # noqa: SIM905
CODE = [
    "def {0}({1}, *{2}):\n    return {1}[{3}:] + {2}\n",
    "for (int {0} = 0; {0} < {3}; {0}++) {{\n\t{1} += {2}->{0};\n}}\r\n",
    '{{"{0}": [{3}, null, "{1}\\n"], "{2}": true}}',
    '<a href="https://example.com/{0}?{1}={3}#{2}">{0}</a>',
    "SELECT {0}_{1} FROM {2} WHERE id >= {3};  -- ?!\n\n\n",
    "| {0} | {1} |\n|---|:-:|\n## {2}\n        - [x] {3}\n",
    "\\frac{{{0}}}{{{3}}} \\cdot {1}^{{-{3}}} != __{2}__",
]
SCRIPTS = [
    (0x00A1, 0x024F),  # Latin
    (0x0370, 0x03FF),  # Greek
    (0x0400, 0x045F),  # Cyrillic
    (0x05D0, 0x05EA),  # Hebrew
    (0x0620, 0x0669),  # Arabic
    (0x0900, 0x097F),  # Devanagari
    (0x0B82, 0x0BFA),  # Tamil
    (0x0E01, 0x0E5B),  # Thai
    (0x0F40, 0x0F84),  # Tibetan
    (0x1100, 0x11C2),  # Hangul jamo
    (0x1F00, 0x1FFC),  # Greek with accents
    (0x2100, 0x22FF),  # letter-like and mathematical symbols
    (0x3041, 0x30FF),  # kana
    (0x4E00, 0x4EFF),  # ideographs
    (0xAC00, 0xACFF),  # Hangul syllables
    (0xF900, 0xFA2D),  # ideographs that NFC replaces
    (0xFF01, 0xFF5E),  # full-width forms
    (0x1D400, 0x1D454),  # mathematical letters
    (0x20000, 0x200FF),  # rare ideographs
]
EMOJI = [
    "🙂",
    "🌳",
    "👍🏽",
    "👩\u200d🔬",
    "👨\u200d👩\u200d👧",
    "🇳🇿",
    "❤\ufe0f",
    "1\ufe0f\u20e3",
    "✓",
]
SPACES = [" ", "  ", "     ", "\t", "\n", "\n\n", "\r\n", "\r", " \n ", "\v", "\f"]
SPACES += "\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u205f\u3000\ufeff▁"
CONTROLS = "\0\0\x01\x04\x1b\x7f\x80\xad\u200d\u202e\ue000\ufffd\uffff\U0010ffff"
SPECIALS = """
<|endoftext|> <|im_start|> <|im_end|> <s> </s> <unk> <|begin_of_text|> <|eot_id|> <bos> <eos>
<start_of_turn> [INST] <think> </think> <|im_ <|im_end| <<s>> <0x41>
""".split()  # noqa: SIM905


def prose(rng):
    words = rng.choices(WORDS, k=rng.randint(1, 12))
    sentence = " ".join(words) + rng.choice(["", "", ".", ",", "?", "!!", "...", ":\n", " —"])
    return rng.choice([str, str, str, str.capitalize, str.title, str.upper])(sentence)


def code(rng):
    return rng.choice(CODE).format(*rng.choices(WORDS, k=3), rng.randrange(1000))


def number(rng):
    whole = rng.randrange(10 ** rng.randint(1, 12))
    forms = [f"{whole}", f"{whole:,}", f"-{whole / 997:.4g}", f"0x{whole:X}", f"${whole}.50"]
    return rng.choice([*forms, "2024-02-29T23:59", "x²+½", "Ⅷ", "٣٤٥", "１２３"])


def script(rng):
    first, last = rng.choice(SCRIPTS)
    letters = (chr(rng.randint(first, last)) for _ in range(rng.randint(1, 10)))
    return "".join(c for c in letters if unicodedata.category(c) != "Cn")


def combining(rng):
    base = unicodedata.normalize(rng.choice(["NFC", "NFD"]), rng.choice("aeAoséệÅ가각が<> "))
    return base + "".join(chr(rng.randint(0x300, 0x345)) for _ in range(rng.randint(0, 4)))


def repeated(rng):
    return rng.choice(["a", "ab", " ", "\n", "=", "0", "ha ", "的"]) * rng.randint(2, 70)


def one_of(choices, most):
    return lambda rng: "".join(rng.choices(choices, k=rng.randint(1, most)))


KINDS = [prose, prose, prose, code, number, script, script, combining, repeated]
KINDS += [one_of(EMOJI, 3), one_of(SPACES, 3), one_of(CONTROLS, 2), one_of(SPECIALS, 2)]


def varied_texts(count, seed):
    """Texts that mix prose, code, numbers, many scripts, emoji, combining marks, odd white space,
    control characters (NUL too) and special tokens' spellings. A few are empty."""
    rng = random.Random(seed)

    def text():
        parts = rng.choices(KINDS, k=rng.randint(1, 8) if rng.random() > 0.01 else 0)
        return "".join(rng.choice(["", "", " ", " ", "\n"]) + part(rng) for part in parts)

    return [text() for _ in range(count)]
