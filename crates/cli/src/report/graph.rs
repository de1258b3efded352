//! Draws a Workflow's diagram as SVG. It runs from left to right if that fits the page, and else
//! from top to bottom. Whatever is still too wide is scaled down, so nothing is cut off.

use faultline_plan::text::shorten;
use maud::{Markup, html};

use super::diagram::{Diagram, Node};

/// The most columns that fit the page's width at full size.
const MAX_COLUMNS: usize = 4;
/// The width and height of a step's box, in pixels.
const BOX: (usize, usize) = (170, 48);
const LABEL_CHARS: usize = 19;

/// Positions are given along the arrows and across them, and `point` turns them into x and y.
struct Layout {
    is_vertical: bool,
    /// The size of a box, and of the grid cell around it.
    size: (usize, usize),
    cell: (usize, usize),
}

impl Layout {
    fn of(diagram: &Diagram) -> Self {
        let count =
            |place: fn(&Node) -> usize| diagram.nodes.iter().map(place).max().unwrap_or(0) + 1;
        let columns = count(|node| node.column);
        if columns > MAX_COLUMNS && columns > count(|node| node.row) {
            Self {
                is_vertical: true,
                size: (BOX.1, BOX.0),
                cell: (84, 200),
            }
        } else {
            Self {
                is_vertical: false,
                size: BOX,
                cell: (226, 68),
            }
        }
    }

    fn corner(&self, node: &Node) -> (usize, usize) {
        (node.column * self.cell.0 + 2, node.row * self.cell.1 + 2)
    }

    fn point(&self, (along, across): (usize, usize)) -> (usize, usize) {
        if self.is_vertical {
            (across, along)
        } else {
            (along, across)
        }
    }

    fn arrow(&self, from: &Node, to: &Node) -> String {
        let at = |along, across| {
            let (x, y) = self.point((along, across));
            format!("{x} {y}")
        };
        let start = self.corner(from).0 + self.size.0;
        let end = self.corner(to).0;
        let [first, last] = [from, to].map(|node| self.corner(node).1 + self.size.1 / 2);
        let bend = (self.cell.0 - self.size.0) / 2;
        let mut path = vec![format!(
            "M{} C{}",
            at(start, first),
            at(start + bend, first)
        )];
        // An arrow that skips a column runs between the rows, so that it does not seem to touch a
        // box there.
        if end - start > self.cell.0 {
            let between = first + self.cell.1 / 2;
            let [out, back] = [start + 2 * bend, end - 2 * bend].map(|along| at(along, between));
            path.push(format!(
                "{} {out} L{back} C{}",
                at(start + bend, between),
                at(end - bend, between)
            ));
        }
        let tip = at(end, last);
        path.push(format!("{} {tip}", at(end - bend, last)));
        path.push(format!(
            "M{} L{tip} L{}",
            at(end - 7, last - 4),
            at(end - 7, last + 4)
        ));
        path.join(" ")
    }
}

pub fn render(diagram: &Diagram) -> Markup {
    if diagram.nodes.is_empty() {
        return html! {};
    }
    let layout = Layout::of(diagram);
    let corners = diagram.nodes.iter().map(|node| layout.corner(node));
    let (along, across) = corners.fold((0, 0), |far, corner| {
        (far.0.max(corner.0), far.1.max(corner.1))
    });
    let (width, height) = layout.point((along + layout.size.0 + 2, across + layout.cell.1));
    html! {
        h2 { "Graph" }
        svg.graph role="img" aria-label="The steps, and what each follows"
            width=(width) viewBox={ "0 0 " (width) " " (height) } {
            @for (from, to) in &diagram.arrows {
                path d=(layout.arrow(&diagram.nodes[*from], &diagram.nodes[*to])) {}
            }
            @for node in &diagram.nodes {
                @let (x, y) = layout.point(layout.corner(node));
                g data-state=(node.state) {
                    title { (node.name) }
                    rect x=(x) y=(y) width=(BOX.0) height=(BOX.1) rx="6" {}
                    text x=(x + 12) y=(y + 20) { (shorten(&node.name, LABEL_CHARS)) }
                    text.small x=(x + 12) y=(y + 37) { (node.kind) ", " (node.state) }
                }
            }
        }
    }
}
