from html.parser import HTMLParser


class DialogForm(HTMLParser):
    """The form in a dialog, and what a browser would send from it untouched."""

    def __init__(self, html):
        super().__init__()
        self.url, self.values, self.names, self.risks = None, {}, set(), []
        self._open = None  # the select or textarea being read
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name = given.get("name")
        self.names.add(name)
        if tag == "form":
            self.url = given["hx-post"]
        elif tag in ("select", "textarea"):
            self._open = name
        elif tag == "option" and self._open:
            self.values.setdefault(self._open, given["value"])
        elif name == "accept":
            self.risks.append(given["value"])
        elif tag == "input" and (
            given.get("type") not in ("checkbox", "radio") or "checked" in given
        ):
            self.values[name] = given.get("value", "")

    def handle_data(self, data):
        if self._open and self.lasttag == "textarea":
            self.values[self._open] = data.removeprefix("\n")

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self._open = None

    def submit(self, http, **typed):
        """Ticks every risk, and types only into inputs that the form has."""
        known = {name: value for name, value in typed.items() if name in self.names}
        return http.post(self.url, data=self.values | known | {"accept": self.risks})
