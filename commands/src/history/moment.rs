//! Points in the log and in time, as people write them.

use std::time::Duration;

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, TimeZone, Utc};
use domain::{Failure, Time};

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Position(u64),
    Time(Time),
}

impl Moment {
    /// Digits are a position. A date alone means the end of that day.
    pub fn parse(text: &str, zone: &impl TimeZone) -> Result<Self> {
        text.trim().parse().map(Self::Position).or_else(|_| time(text, zone, true).map(Self::Time))
    }
}

/// RFC 3339; or a date and perhaps a time, in `zone`; or how long ago. A date alone is that day's start or `end`.
pub fn time(text: &str, zone: &impl TimeZone, end: bool) -> Result<Time> {
    let text = text.trim();
    let upper = text.to_ascii_uppercase();
    let local = || {
        let plain = upper.replacen('T', " ", 1);
        let formats = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"];
        let timed = formats.iter().find_map(|format| NaiveDateTime::parse_from_str(&plain, format).ok());
        let edge = if end { NaiveTime::from_hms_milli_opt(23, 59, 59, 999)? } else { NaiveTime::MIN };
        let local = timed.or_else(|| Some(text.parse::<NaiveDate>().ok()?.and_time(edge)))?;
        Some(zone.from_local_datetime(&local).earliest()?.to_utc())
    };
    let ago = || {
        let span = humantime::parse_duration(units(text).trim_end_matches("ago")).ok()?;
        crate::now().checked_sub_signed(TimeDelta::from_std(span).ok()?)
    };
    let time = upper.parse().ok().or_else(local).or_else(ago);
    time.filter(|time: &Time| (0..=9999).contains(&time.year())).ok_or_else(|| {
        let shown = &text[..text.floor_char_boundary(80)];
        Failure::invalid(format!("{shown:?} is not a time such as 2027-01-31T14:05:00Z, 2027-01-31 or 2h"))
    })
}

/// How old something must be to be deleted. Someone who writes `6m` may mean months, so that is refused.
pub fn period(text: &str) -> Result<Duration> {
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);
    let text = units(text.trim());
    if text.split(|char: char| !char.is_alphabetic()).any(|unit| unit == "m") {
        return Err(Failure::invalid("`m` could be minutes or months: write min or months"));
    }
    let period = humantime::parse_duration(&text).ok().filter(|period| *period <= CENTURY);
    period.ok_or_else(|| Failure::invalid("expected a period of up to 100 years, such as \"90 days\""))
}

/// In lower case, but for `M`, which is months where `m` is minutes.
fn units(text: &str) -> String {
    let parts = text.split_inclusive(|char: char| !char.is_alphabetic());
    let is_months = |part: &str| part.trim_end_matches(|char: char| !char.is_alphabetic()) == "M";
    parts.map(|part| if is_months(part) { part.into() } else { part.to_lowercase() }).collect()
}

/// The day, in UTC, of a date or of anything else that [`time`] reads.
pub fn day(text: &str) -> Result<NaiveDate> {
    Ok(time(text, &Utc, false)?.date_naive())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn months_are_never_taken_for_minutes() {
        let days = |text| period(text).map(|period| period.as_secs() / 86_400).ok();
        let periods = ["6M", " 6 MONTHS\r\n", "1M2D", "90 Days", "6 MIN", "6m", "1h 30m", "101y"];
        assert_eq!(periods.map(days), [Some(182), Some(182), Some(32), Some(90), Some(0), None, None, None]);
        let days_ago = |text| (time(text, &Utc, false).unwrap() - crate::now()).num_days();
        assert_eq!(["1M AGO", "30m"].map(days_ago), [-30, 0]);
    }

    #[test]
    fn times_are_read_as_people_write_them() {
        let zone = chrono::FixedOffset::east_opt(3600).unwrap();
        let cases = [
            (" 2027-01-31t14:05:00z\r\n", "2027-01-31T14:05:00Z"),
            ("2027-01-31T14:05:00.5+02:00", "2027-01-31T12:05:00.5Z"),
            ("2027-01-31 14:05", "2027-01-31T13:05:00Z"),
            ("2027-01-31T14:05:09", "2027-01-31T13:05:09Z"),
            ("2027-01-31", "2027-01-31T22:59:59.999Z"),
        ];
        for (text, time) in cases {
            assert_eq!(Moment::parse(text, &zone), Ok(Moment::Time(time.parse().unwrap())), "{text}");
        }
        assert_eq!(Moment::parse("42 ", &zone), Ok(Moment::Position(42)));
        assert_eq!(
            (time("2H ago", &zone, false).unwrap() - time("3h", &zone, false).unwrap())
                .num_minutes()
                .abs_diff(60)
                / 2,
            0
        );
        for bad in ["", "-1", "2027-02-30", "yesterday-ish", "99999999years"] {
            assert!(Moment::parse(bad, &zone).unwrap_err().message.contains("is not a time"), "{bad}");
        }
    }
}
