// What is wrong with the route diagrams on this page, as the browser has drawn them.
() => {
  const faults = [];
  const area = (element) => element.getBoundingClientRect();
  const meet = (a, b, by) => a.left + by < b.right && b.left + by < a.right && a.top + by < b.bottom && b.top + by < a.bottom;
  const within = (a, b) => a.left >= b.left - 0.5 && a.right <= b.right + 0.5 && a.top >= b.top - 0.5 && a.bottom <= b.bottom + 0.5;
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");

  for (const diagram of document.querySelectorAll(".diagram")) {
    const forms = [...diagram.querySelectorAll("svg, .outline")].filter((each) => each.checkVisibility());
    if (forms.length !== 1) faults.push(`${forms.length} forms are shown`);
    const [form] = forms;
    const titles = [...form.querySelectorAll(".stop:not(.nowhere)")].map((stop) =>
      [...stop.querySelectorAll(".title")].map((line) => line.textContent).join(""),
    );
    if (new Set(titles).size < titles.length) faults.push(`two boxes read the same: ${titles}`);
    if (!within(area(form), area(diagram))) faults.push(`cut off: ${titles[0]}`);
    if (form.matches(".outline")) {
      for (const each of form.querySelectorAll(".stop, .way")) {
        if (each.scrollWidth > each.clientWidth) faults.push(`spills: ${each.textContent}`);
      }
      continue;
    }

    const scale = area(form).width / form.viewBox.baseVal.width;
    if (scale < 0.84) faults.push(`too small: ${titles[0]}`);
    const texts = [...form.querySelectorAll("text")].map((text) => [text, area(text)]);
    for (const [index, [text, own]] of texts.entries()) {
      if (!within(own, area(text.closest("g").querySelector("rect")))) faults.push(`spills: ${text.textContent}`);
      // Fonts pad their lines, so lines that follow each other may overlap a little.
      const other = texts.slice(index + 1).find(([, at]) => meet(own, at, 3));
      if (other) faults.push(`${text.textContent} overlaps ${other[0].textContent}`);
    }
    const boxes = [...form.querySelectorAll("rect")].map(area);
    for (const path of form.querySelectorAll("path")) {
      const toScreen = path.getScreenCTM();
      for (let along = 0; along < path.getTotalLength(); along += 8) {
        const { x, y } = path.getPointAtLength(along).matrixTransform(toScreen);
        if (boxes.some((box) => meet(box, { left: x, right: x, top: y, bottom: y }, 1.5))) {
          faults.push(`through a box: ${path.parentNode.ariaLabel}`);
          break;
        }
      }
    }
  }
  return faults;
};
