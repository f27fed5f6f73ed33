"""The Hub's ids of licences, and the other ways in which people write them."""

import re

_LISTED = """
    afl-3.0 agpl-3.0 apache-2.0 artistic-2.0 bigcode-openrail-m bigscience-bloom-rail-1.0
    bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0 c-uda cc
    cc-by-2.0 cc-by-2.5 cc-by-3.0 cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nc-nd-3.0
    cc-by-nc-nd-4.0 cc-by-nc-sa-2.0 cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cc-by-nd-4.0 cc-by-sa-3.0
    cc-by-sa-4.0 cc0-1.0 cdla-permissive-1.0 cdla-permissive-2.0 cdla-sharing-1.0
    creativeml-openrail-m deepfloyd-if-license ecl-2.0 epl-1.0 epl-2.0 etalab-2.0 eupl-1.1 gemma
    gfdl gpl gpl-2.0 gpl-3.0 isc lgpl lgpl-2.1 lgpl-3.0 lgpl-lr llama2 lppl-1.3c mit mpl-2.0 ms-pl
    ncsa odbl odc-by ofl-1.1 openrail openrail++ osl-3.0 other pddl postgresql unknown unlicense
    wtfpl zlib
"""
IDS = _LISTED.split()

_REWRITES = {
    r"^(https?://)?(www\.)?creativecommons\.org/(licenses|publicdomain)/": "cc ",
    r"^(https?://)?(www\.)?(spdx|opensource)\.org/licenses?/": "",
    r"/(legalcode|deed)(\.\w+)?$|\.html$": "",
    r"\b(the|licen[cs]e|version|international|universal|unported)\b|\bv(?=\d)": "",
    r"creative commons": "cc",
    r"attribution": "by",
    r"non-? ?commercial": "nc",
    r"share-? ?alike": "sa",
    r"no-? ?deriv(ative)?s": "nd",
    r"zero": "0",
}


def _key(text: str) -> str:
    text = text.strip().lower()
    for pattern, replacement in _REWRITES.items():
        text = re.sub(pattern, replacement, text)
    return re.sub(r"[\s_,/-]", "", text).rstrip(".")


_BY_KEY = {_key(each): each for each in IDS} | {
    "cc0": "cc0-1.0",
    "odbl1.0": "odbl",
    "odcby1.0": "odc-by",
    "pddl1.0": "pddl",
}


def license_id(text: str) -> str | None:
    """The id of the one licence that the whole text names, such as "CC BY 4.0 (its URL)"."""
    ids = {_BY_KEY.get(_key(part)) for part in re.split(r"[()<>]", text) if part.strip(" .")}
    return ids.pop() if len(ids) == 1 else None
