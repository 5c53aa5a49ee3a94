//! Stacked bars by day, as inline SVG.

use chrono::NaiveDate;
use maud::{Markup, html};

use crate::parts::number;

const WIDTH: f64 = 520.0;
const HEIGHT: f64 = 150.0;
/// Room for the labels of the axes.
const LEFT: f64 = 60.0;
const TOP: f64 = 10.0;

/// `series` has each part's name and the class that colours it.
pub fn bars<const N: usize>(
    title: &str,
    series: [(&str, &str); N],
    days: &[(NaiveDate, [i64; N])],
) -> Markup {
    let top = round_up(days.iter().map(|(_, values)| values.iter().sum()).max().unwrap_or_default());
    let step = (WIDTH - LEFT) / days.len().max(1) as f64;
    let y = |value: i64| TOP + HEIGHT * (1.0 - value as f64 / top as f64);
    let label = |day: &NaiveDate| day.format("%-d %b");
    html! {
        figure.card.chart {
            figcaption.facts {
                strong.grow { (title) }
                @for (name, class) in series { span.key.(class) { (name) } }
            }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT + TOP + 22.0) } role="img" aria-label=(title) {
                @for value in [0, top / 2, top] {
                    line x1=(LEFT) x2=(WIDTH) y1=(y(value)) y2=(y(value)) {}
                    text x=(LEFT - 8.0) y=(y(value) + 4.0) text-anchor="end" { (number(value)) }
                }
                @for (index, (day, values)) in days.iter().enumerate() {
                    @for (part, (name, class)) in series.iter().enumerate().filter(|(part, _)| values[*part] > 0) {
                        @let (below, above) = (y(values[..part].iter().sum()), y(values[..=part].iter().sum()));
                        rect class=(class) x=(format!("{:.1}", LEFT + step * (index as f64 + 0.15))) width=(format!("{:.1}", step * 0.7))
                            y=(format!("{above:.1}")) height=(format!("{:.1}", below - above)) {
                            title { (label(day)) ": " (number(values[part])) " " (name.to_lowercase()) }
                        }
                    }
                }
                @if let [(first, _), .., (last, _)] = days {
                    text x=(LEFT) y=(HEIGHT + TOP + 18.0) { (label(first)) }
                    text x=(WIDTH) y=(HEIGHT + TOP + 18.0) text-anchor="end" { (label(last)) }
                }
            }
        }
    }
}

/// The next round number whose half is whole.
fn round_up(value: i64) -> i64 {
    let unit = 10i64.pow(value.max(1).ilog10());
    let step = if unit == 1 { 2 } else { unit };
    (value.max(1) + step - 1) / step * step
}
