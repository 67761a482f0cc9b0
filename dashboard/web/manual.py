"""docs/findings.md as a page, so that a finding can link to it on a network with no way out."""

import re
from functools import cache

from markupsafe import Markup

from dashboard.web.assets import ROOT


@cache
def findings_manual() -> Markup:
    from markdown_it import MarkdownIt  # here, since few ever open the page

    html = MarkdownIt("js-default").render((ROOT / "docs/findings.md").read_text("utf-8"))
    html = re.sub(r'<a href="[\w-]+\.md[^"]*">(.*?)</a>', r"\1", html)  # other docs are not served
    return Markup(re.sub(r"<h2>([a-z-]+)</h2>", r'<h2 id="\1">\1</h2>', html))
