"""The Jinja subset against jinja2, configured by transformers."""

import copy
import itertools
import json
import random
import struct

import pytest
from support import harness

utils = pytest.importorskip("transformers.utils.chat_template_utils")

pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")

VARIABLES = {
    "s": " Héllo, wörld-wide\n\nweb ",
    "xs": [3, 1, 2],
    "d": {"b": 1, "A": [None, True], "items": "key", "pop": 2},
    "people": [{"name": "bo", "age": 3}, {"name": "Al", "age": 3}, {"name": "al"}],
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 2 ** 3 ** 2, -2 ** 2, 7 // -2, -7 % 3, 1 - 2 - 3, 1 ~ 2 * 3, --1
1 + 2 ~ 3
'a' + 'b' | upper, -3 | abs, not 1 == 2, not xs | length > 5, 1 < 2 < 3, 3 > 2 > 2
0 or '' or 'x', 1 and [] and nope.x, 1 or nope.x, 0 and 1 or 2
1 if 0, 1 if 0 else 2 if 0 else 3, (1 if 1 if 0) is defined
0x1F, 0o17, 0b11, 1_000, 1e3, 1.5E-7, 1_0.2_5, 00
012
1.
'a' "b" 'c', '\x41\u00e9\U0001F642\101\0\a\q\\\'', "it's", '"', '"\''
'\xZ'
(), (1,), (1, 2,), [], [1,], {}, {'a': {'b': 1}}, {1: 1, 1.0: 2, true: 3}, {(1, 2): none}
{[1]: 2}
xs.0, [[1, [2]]].0.1.0, xs[-1], xs[9], xs[true], s[2], d.b, d['b'], d.nope, none.x
d.items is string, d['items'], d.pop is defined, d['pop'], d['keys'] is defined, s.title is defined
xs.append(1)
d.update({})
nope.x
nope()
d.__class__ is defined, s.__len__ is defined, xs.append is defined, (1, 2).copy is defined
1 is odd and 4 is divisibleby 2, 1 is in xs, 1 is not in [2], 1 is eq(1), none is sameas none
1 is odd is true
1 is defined if 1 else 2
range(3) | list, range(1, 9, 3) | list, range(5, 0, -2) | list, range(4)[::-1] | list
range(100001) | length
range(1, 2, 0)
range(1.5)
dict(a=1), dict(d, b=2), dict([(1, 2)], **{'k': 3}), namespace({'a': 1}, b=2).a, range(*[1, 3])[1]
dict(a=1, a=2)
dict(a=1, 2)
namespace(_x=1).a
raise_exception('no')
people | map(attribute='name') | join('/'), people | map(attribute='age', default=0) | sum
people | selectattr('age') | list, people | rejectattr('age', 'defined') | list
people | selectattr('name', 'in', ['al', 'bo']) | map(attribute='name') | map('upper') | list
people | sort(attribute='name'), people | sort(true, true, 'name'), people | join(attribute='name')
people | sort(attribute='age')
people | unique(attribute='name') | list, people | max(attribute='name'), people[:2] | sum('age')
[people] | map(attribute='0.name') | list, xs | select('>', 1) | list, xs | reject('odd') | list
['a b'] | map('replace', ' ', '_') | list, xs | select | first, 'yes' if [] | select else 'no'
xs | select | length
xs | select | tojson
xs | join(',', 'a', 'b')
xs | join(nope=1)
s | replace('a')
d | dictsort, d | dictsort(true), {'a': 2, 'b': 1} | dictsort(by='value', reverse=true)
d | tojson(indent=2), d | tojson(indent=0), d | tojson(indent='\t', sort_keys=true)
d | tojson(separators=(',', ':')), 'é🙂\x7f\x00\b' | tojson(true), 'é\x7f\u2028/' | tojson
{1: [], none: {}, 1.5: (), false: 0} | tojson(indent=1)
['\x7f\x80\xa0\xad\u200b\u2028\U000e0001é🙂\t\b']
'<' + ('<' | safe), ('<' | safe) + '<\'"&', '<' ~ ('<' | safe), ('<' | safe | trim) + '>', '<' | e
'ß ﬁ ŉ ǆ' | upper, 'İ ΟΔΟΣ Σ ΑΣ.Α' | lower, 'ǆa BC' | capitalize, "it's (a-b)c" | title
"it's 1a".title(), s.find('w'), s.rfind('w'), s.find('?'), s.count('w'), s.count('')
s.split(none, 1), s.rsplit(none, 1), s.split('w', maxsplit=1), s.rsplit('w', 2), 'aaa'.rsplit('aa')
'a\r\nb\x0bc\u2028\n'.splitlines(), 'a\r\nb'.splitlines(true), '\u00a0\x1f\u3000a\u200b'.strip()
s.startswith(('x', ' H')), s.endswith(''), s.removeprefix(' '), s.removesuffix('b ')
s.strip(' bHé'), 0or 1, s.splitlines(keepends=1)
xs | sort('yes')
s.replace('', '.', 4), s | replace('w', 1, 2), s | indent(2), s | indent('>', true, true)
'%s=%d%%' % ('a', 1), '%s' % xs, '%s and %s' | format(1, 'x'), '{}{{}}{a}'.format(1, a=xs)
'{1}{0}'.format(1, 2), xs.index(2), xs.count(1), d.get('z', 5), d.copy()
'%s %s' % 1
'{} {0}'.format(1)
'}'.format()
2.5 | round, 2.675 | round(2), 3 | round, '4_2' | int, ' -3.9 ' | int, 'x' | int(7), '0x1' | int
'1e2' | float, 'nan' | float, '-inf' | float | tojson, 'inf' | int, '' | float(1), '1_' | float
"""

STATEMENTS = [
    "a\r\nb\rc\n\n",
    "{{ 'a\\\nb\r\nc' }}{{ {'a': {'b': '}}'}} }}{{ '%}' }} { # }",
    "{% raw %}\n{{ x }} {% if %}\n  {% endraw %}\nz {%- raw -%} y {%- endraw -%} z",
    "{% if 0: %}a{% elif 0 %}b{% elif 1 %}c{% else %}d{% endif %}",
    "{% for x in xs %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop['nextitem'], loop.depth, loop.depth0,"
    " loop.cycle('a', 'b'), loop.changed(x > 2), loop.nope }}{% endfor %}{{ x }}{{ loop }}",
    "{% for x in xs if x > 1 %}{{ loop.index }}/{{ loop.length }}{{ loop.last }}{% endfor %}",
    "{% set n = namespace(go=1) %}{% for x in xs if n.go %}{{ x }}{% set n.go = 0 %}{% endfor %}",
    "{% for x in xs %}{% for y in xs if loop.first %}{{ loop.index }}{% endfor %}.{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{{ b }}{{ a }}{% endfor %}",
    "{% for x in 1, 2 %}{{ x }}{% else %}no{% endfor %}{% for x in nope %}{% else %}no{% endfor %}",
    "{% for x in xs %}{{ x }}{% break %}{% else %}else{% endfor %}",
    "{% for x in xs %}{% if x == 1 %}{% continue %}{% endif %}{{ x }}{% endfor %}",
    "{% for x in xs %}{% for y in [] %}{% else %}{% break %}{% endfor %}{{ x }}{% endfor %}",
    "{% for x in xs %}{% set y %}a{% break %}{% endset %}{{ y }}{% endfor %}",
    "{% set v = 0 %}{% for x in xs %}{{ v }}{% set v = v + x %}{{ v }}{% endfor %}{{ v }}",
    "{% for x in xs %}{% if loop.first %}{% set v = 1 %}{% endif %}[{{ v }}]{% endfor %}",
    "{% for x in xs %}[{{ s }}]{% endfor %}{% set s = 1 %}",
    "{% for x in xs %}[{{ s }}]{% endfor %}{% if 1 %}{% set s = 1 %}{% endif %}",
    "{% set a, b = 1, 2 %}{% set xs = xs + [a, b] %}{{ xs }}",
    "{% set a = s + '1' %}{% set b = a + '2' %}{% set c = a + '3' %}{{ a, b, c, b + b }}",
    "{% set g = xs | select %}{{ g | first }}{{ 1 in g }}{{ g | list }}{{ g | list }}",
    "{% set t | upper | trim %} a{% set u = 1 %}{{ u }} {% endset %}[{{ t }}{{ u }}]",
    "{% filter upper | replace('A', 'b') %}a{{ 'x' }}{% endfilter %}",
    "{% with s = 1, t = s %}{{ s }}{{ t }}{% endwith %}{{ s }}{{ t }}",
    "{% generation %}a{% set v = 1 %}{{ v }}{% endgeneration %}[{{ v }}]",
    "{% macro f(a, b=a ~ '!', c=none) %}{{ a, b, c }}{% endmacro %}{{ f(1) + f(c=3) | upper }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(60) }}",
    "{% macro f() %}{{ v }}{{ x }}{% set v = 3 %}{% endmacro %}{% set v = 1 %}{{ f() }}"
    "{% set v = 2 %}{% for x in xs %}{{ f() }}{% endfor %}{{ v }}",
    "{% for x in xs %}{% macro f() %}{{ x }}{{ loop.last }}{% endmacro %}{{ f() }}{% endfor %}",
    "{% if 0 %}{{ 1 | nope }}{% endif %}{{ 1 | nope if 0 else 2 }}",
    "{{ " + " + ".join(["s"] * 150) + " }}",
    # Each of these raises.
    *["{{", "{{ }}", "{{ 1 2 }}", "{{ (1 }}", "{{ 'a }}", "{{ ? }}", "{# a", "{% raw %}a", "{%%}"],
    *["{% if 1 %}", "{% endif %}", "{% if 1 %}{% endfor %}", "{% nope %}", "{% break %}"],
    *["{% set 1 = 2 %}", "{% set true = 2 %}", "{% set a, b = xs %}", "{% set d.b = 1 %}"],
    "{% if 1 if 1 %}{% endif %}",
    "{% for loop in xs %}{% endfor %}",
    "{% for x in [] %}{{ x | nope }}{% endfor %}",
    "{% for x in xs %}{% generation %}{% break %}{% endgeneration %}{% endfor %}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, a=2) }}",
    "{% macro f(a=1, b) %}{% endmacro %}",
]

VALUES = [
    *["nope", "none", "true", "0", "2", "-3", "2.0", "-0.5", "''", "'2'", "s", "('<a' | safe)"],
    *["[]", "xs", "['b', 'A', 'a']", "(2, 'b')", "{}", "d", "range(3)", "d.keys()"],
]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "~", "==", "!=", "<", ">=", "in", "not in"]
FILTERS = """abs capitalize count default(1) default(1,true) dictsort e first float indent int join
    last length list lower max min round safe sort string sum title tojson trim upper items|list
    map('string')|list reject|list reverse|list select|list unique|list"""
TESTS = """boolean callable defined even false float integer iterable mapping none number odd
    sequence string true undefined"""
USES = """a[b] a[b:] a[:b] a[::b] a.get(b) a.split(b) a.strip(b) a.startswith(b) a.join(b)
    a.count(b) a|join(b) a|trim(b) a|replace(b,1) a|default(b) dict(a).get(b)"""


def reference(source, variables):
    """The text, or None if jinja2 raises."""
    variables = copy.deepcopy(variables)  # its `indent` appends to a list before it raises
    try:
        return utils._compile_jinja_template(source).render(**variables)
    except Exception:
        return None


def check(sources, variables=VARIABLES, may_refuse=0.0):
    """Ours must agree, but for a share of the sources that it may call unsupported."""
    lines = "".join(json.dumps({"source": s, "variables": variables}) + "\n" for s in sources)
    done = harness.run(".", program=harness.driver("template"), stdin=lines)
    wrong, refused = [], []
    for source, ours in zip(sources, harness.json_lines(done.stdout), strict=True):
        wanted = reference(source, variables)
        if ours.get("text") != wanted:
            found = refused if ours.get("status") == "unsupported" else wrong
            found.append(f"{source!r}: wanted {wanted!r}, got {ours}")
    assert not wrong, "\n".join(wrong[:40])
    assert len(refused) <= may_refuse * len(sources), "\n".join(refused[:40])


def test_expressions():
    check([f"{{{{ {line} }}}}" for line in EXPRESSIONS.strip().split("\n")])


def test_statements():
    check(STATEMENTS)


def test_white_space_around_every_kind_of_tag():
    tags = ["{%L set x = 1 R%}", "{#L c R#}", "{{L 1 R}}", "{%L raw R%} \n {%L endraw R%}"]
    spaces = ["", " \t", "a ", "\n", "a\n \u00a0", "\n\n b"]
    signs = ["", "-", "+"]
    sources = []
    for tag, left, right, before, after in itertools.product(tags, signs, signs, spaces, spaces):
        written = tag.replace("L", left).replace("R", right)
        sources.append(before + written + after + written + after)
    check(sources)


def test_every_filter_and_test_on_every_kind_of_value():
    uses = [f"| {name}" for name in FILTERS.split()] + [f"is {name}" for name in TESTS.split()]
    pairs = itertools.product(VALUES, uses)
    check([f"{{% set v = {v} %}}{{{{ [v {use}] }}}}" for v, use in pairs], may_refuse=0.03)


def test_every_operator_on_every_pair_of_values():
    uses = [f"a {op} b" for op in OPERATORS] + USES.split()
    sources = [
        f"{{% set a, b = {a}, {b} %}}{{{{ [{use}] }}}}"
        for a, b, use in itertools.product(VALUES, VALUES, uses)
    ]
    check(sources, may_refuse=0.03)


def test_slices():
    bounds = ["", "0", "2", "-1", "-9", "9"]
    slices = itertools.product(bounds, bounds, ["", "2", "-1", "-3"])
    check([f"{{{{ 'aé🙂de'[{a}:{b}:{c}], xs[{a}:{b}:{c}] }}}}" for a, b, c in slices])


def test_floats_print_as_in_python():
    rng = random.Random(0)
    floats = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(2000)]
    floats += [round(rng.random(), rng.randrange(17)) * 10.0**e for e in range(-8, 22)] * 2
    floats += [2.0**e for e in range(-1074, 1024)] + [0.0, -0.0, 1e15, 1e16, 1e-4, 1e-5, 1e23]
    check(["{{ floats }}", "{{ floats | tojson }}"], {"floats": floats})


def test_case_and_white_space_of_every_character():
    codes = [*range(0x2D00), 0x3000, *range(0xFB00, 0xFB18), 0xFEFF, *range(0x10400, 0x10450)]
    source = "{% for c in text %}{{ c | upper }}{{ c | lower }}{{ c | trim }}\n{% endfor %}"
    check([source], {"text": "".join(map(chr, codes))})
