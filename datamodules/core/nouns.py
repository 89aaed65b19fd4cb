"""Where each row is a whole graph, the sentences about rows say so."""

import re

# Quoted text is the user's, and a word inside a flag or a path has no space before it.
_NODE = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|(?<= )(node)(?=s?(?:[ ,;:']|\.?$|\. ))""")


def about_graphs(sentence: str) -> str:
    return _NODE.sub(lambda found: "graph" if found[1] else found[0], sentence)
