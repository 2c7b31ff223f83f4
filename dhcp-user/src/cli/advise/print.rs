//! The advice, for people. What is alike is shown once, so that a large site fits on a screen.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use crate::advise::{Action, Advice, Change, Edit, Forecast, Outcome, SubnetForecast, Verdict};
use crate::text::{Plain, count, span, table};

/// Of one table or list. `--json` has all.
const MAX_ROWS: usize = 20;

pub struct Shown<'a>(pub &'a Advice);

impl Display for Shown<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Advice { source, now, changes, changed, notes, run, family } = self.0;
        let (subnets, classes) = (count(now.subnets.len(), "subnet"), classes(now.classes.len()));
        let reservations = count(now.reservations.total(), "reservation");
        writeln!(f, "{}: {subnets}, {classes}, {reservations}\n", Plain(source))?;
        summary(f, now, changed.as_ref())?;

        for (number, change) in (1..).zip(changes) {
            write!(f, "\nChange {number}. ")?;
            self::change(f, change)?;
        }
        let best = changed.as_ref().unwrap_or(now);
        if !best.subnets.is_empty() {
            writeln!(f, "\n{}:\n", if changed.is_some() { "Once changed" } else { "In detail" })?;
            details(f, best)?;
        }
        if !notes.is_empty() {
            writeln!(f)?;
        }
        notes.iter().try_for_each(|note| writeln!(f, "Note: {}", Plain(note)))?;

        let address = if *family == 6 { "IPv6 address" } else { "one" };
        let words = run.iter().map(|word| shlex::try_quote(word).unwrap_or_default());
        writeln!(
            f,
            "\nStart a node with this, and fill in the capitals. ADDRESS is the {address} that relays will send to.\n"
        )?;
        writeln!(f, "    sudo {}\n", Plain(&Vec::from_iter(words).join(" ")))?;
        write!(
            f,
            "With --shadow, Kea still gives every answer. Drop it once `dhcp-fastpath status` shows no difference."
        )
    }
}

fn summary(f: &mut Formatter<'_>, now: &Forecast, changed: Option<&Forecast>) -> fmt::Result {
    if now.subnets.is_empty() {
        return writeln!(f, "Nothing would hit, as there is no subnet.");
    }
    let hits = |forecast: &Forecast, verdict: fn(&SubnetForecast) -> Option<&Verdict>| {
        let with = |outcome| {
            forecast
                .subnets
                .iter()
                .filter(move |it| verdict(it).is_some_and(|it| it.outcome == outcome))
        };
        let (all, partly) = (forecast.subnets.len(), with(Outcome::Partly).count());
        let text =
            format!("{} of {}", all - with(Outcome::Forwarded).count(), count(all, "subnet"));
        if partly == 0 { text } else { format!("{text}, {partly} only partly") }
    };
    let row = |name: &str, cell: &dyn Fn(&Forecast) -> String| {
        [name.into(), cell(now), changed.map(cell).unwrap_or_default()]
    };
    let rows = [
        Some(row("Renewals hit in", &|forecast| hits(forecast, |it| Some(&it.renewals)))),
        has_boots(now).then(|| {
            row("Network boots hit in", &|forecast| hits(forecast, |it| it.boot.as_ref()))
        }),
        Some(row("Clients outlast an outage of", &outage)),
    ];
    let header = ["", "AS IT IS", if changed.is_some() { "ONCE CHANGED" } else { "" }];
    writeln!(f, "{}\n", table(header, rows.into_iter().flatten()))?;
    writeln!(f, "A hit is an answer from a node's kernel, which needs no Kea.")?;
    now.obstacle.iter().try_for_each(|why| writeln!(f, "Nothing hits yet: {why}."))?;
    if !changed.unwrap_or(now).any_renewal_hits() {
        writeln!(
            f,
            "No text to paste makes a renewal hit. See to the causes under WHY, and ask again."
        )?;
    }
    Ok(())
}

fn has_boots(forecast: &Forecast) -> bool {
    forecast.subnets.iter().any(|subnet| subnet.boot.is_some())
}

/// From the worst subnet to the best.
fn outage(forecast: &Forecast) -> String {
    let times = forecast.subnets.iter().flat_map(|SubnetForecast { times, renewals, .. }| {
        let of_the_rest = times.outlasts_with_kea_alone_seconds;
        [times.outlasts_seconds, of_the_rest.filter(|_| renewals.outcome == Outcome::Partly)]
    });
    match (times.clone().flatten().min(), times.flatten().max()) {
        (least, most) if least == most => time(least),
        (least, most) => format!("{} to {}", time(least), time(most)),
    }
}

fn change(f: &mut Formatter<'_>, change: &Change) -> fmt::Result {
    writeln!(f, "{}", change.why)?;
    let alike = grouped(&change.edits, |edit| (edit.action, &edit.text));
    for edits in alike.iter().take(MAX_ROWS) {
        let Edit { action, key, text, .. } = edits[0];
        let mut places =
            Vec::from_iter(edits.iter().take(MAX_ROWS).map(|edit| match &edit.place {
                Some(place) => format!("{} ({place})", Plain(&edit.scope)),
                None => Plain(&edit.scope).to_string(),
            }));
        places.extend(left_out(edits.len()));
        let places = places.join(",\n     ");
        match action {
            Action::Add => writeln!(f, "\n  In {places}, add at the top:")?,
            Action::AddToList => writeln!(f, "\n  In {places}, add at the top of {key}:")?,
            Action::Replace => writeln!(f, "\n  In {places}, replace {key} with:")?,
            Action::Remove => writeln!(f, "\n  In {places}, remove:")?,
        }
        writeln!(f, "\n      {}", Plain(text))?;
    }
    left_out(alike.len()).iter().try_for_each(|more| writeln!(f, "\n  {more}"))?;
    writeln!(f, "\n  Mind that:")?;
    change.side_effects.iter().try_for_each(|effect| writeln!(f, "  - {effect}"))
}

fn details(f: &mut Formatter<'_>, forecast: &Forecast) -> fmt::Result {
    let cells = |SubnetForecast { renewals, boot, times, .. }: &SubnetForecast| {
        let share = match times.hits_per_refill {
            0 => String::new(),
            hits => format!(", {hits} in {}", u64::from(hits) + 1),
        };
        let why = match (&renewals.why, &boot.as_ref().and_then(|boot| boot.why.clone())) {
            (Some(one), Some(other)) if one != other => format!("{one}; boot: {other}"),
            (one, other) => one.clone().or(other.clone()).unwrap_or_default(),
        };
        [
            time(times.outlasts_seconds.map(|_| times.lease_seconds)),
            format!("{}{share}", renewals.outcome.name()),
            boot.as_ref().map_or("", |boot| boot.outcome.name()).into(),
            time(times.outlasts_seconds),
            time(times.outlasts_with_kea_alone_seconds),
            why,
        ]
    };
    let is_small = forecast.subnets.len() <= MAX_ROWS / 2;
    let mut alike = grouped(&forecast.subnets, |it| (is_small.then_some(it.id), cells(it)));
    if alike.len() > MAX_ROWS {
        alike.sort_by_key(|it| (it[0].renewals.outcome == Outcome::Hit, usize::MAX - it.len()));
    }
    let rows = alike.iter().take(MAX_ROWS).map(|subnets| {
        let [lease, renewals, boot, outlasts, alone, why] = cells(subnets[0]);
        [and_more(subnets[0].subnet, subnets.len()), lease, renewals, boot, outlasts, alone, why]
    });
    let header = ["SUBNET", "LEASE", "RENEWALS", "BOOT", "OUTLASTS", "KEA ALONE", "WHY"];
    fn without_boot<T>([a, b, c, _, d, e, f]: [T; 7]) -> [T; 6] {
        [a, b, c, d, e, f]
    }
    match has_boots(forecast) {
        true => writeln!(f, "{}", table(header, rows))?,
        false => writeln!(f, "{}", table(without_boot(header), rows.map(without_boot)))?,
    }
    left_out(alike.len()).iter().try_for_each(|more| writeln!(f, "{more}"))?;

    let alike = grouped(&forecast.classes, |class| &class.verdict.why);
    if !alike.is_empty() {
        let rows = alike.iter().take(MAX_ROWS).map(|classes| {
            let Verdict { outcome, why } = classes[0].verdict.clone();
            let name = and_more(&classes[0].name, classes.len());
            [name, outcome.name().into(), why.unwrap_or_default()]
        });
        writeln!(f, "\n{}", table(["CLASS", "REQUESTS", "WHY"], rows))?;
        left_out(alike.len()).iter().try_for_each(|more| writeln!(f, "{more}"))?;
    }
    footnotes(f, forecast)
}

fn footnotes(f: &mut Formatter<'_>, forecast: &Forecast) -> fmt::Result {
    let Forecast { subnets, reservations, .. } = forecast;
    let mut lines = Vec::new();
    if reservations.total() > 0 {
        let boots = format!(" Their network boots: {} hit.", reservations.boots_that_hit);
        lines.push(format!(
            "Renewals of reserved clients: {} hit, {} witnessed, {} forwarded.{}",
            reservations.hit,
            reservations.witnessed,
            reservations.forwarded,
            if has_boots(forecast) { &boots } else { "" }
        ));
    }
    if reservations.witnessed > 0
        || subnets.iter().any(|it| it.renewals.outcome == Outcome::Witnessed)
    {
        lines.push(
            "A witnessed renewal hits only if Kea has given the same request the same answer."
                .into(),
        );
    }
    let slowest = subnets.iter().map(|subnet| subnet.times.full_hold_after_seconds).max();
    lines.extend(slowest.filter(|&seconds| seconds > 0).map(|seconds| {
        format!(
            "Holds grow as a client renews, and are full once it has been on for {}.",
            time(Some(seconds))
        )
    }));
    if lines.is_empty() { Ok(()) } else { writeln!(f, "\n{}", lines.join("\n")) }
}

/// In the order of each group's first item. No group is empty.
fn grouped<'a, T, K: Ord>(items: &'a [T], key: impl Fn(&'a T) -> K) -> Vec<Vec<&'a T>> {
    let (mut groups, mut places) = (Vec::<Vec<_>>::new(), BTreeMap::new());
    for item in items {
        let place = *places.entry(key(item)).or_insert(groups.len());
        groups.resize_with(places.len(), Vec::new);
        groups[place].push(item);
    }
    groups
}

fn and_more(first: impl Display, all: usize) -> String {
    if all > 1 { format!("{first} and {} more", all - 1) } else { first.to_string() }
}

fn left_out(all: usize) -> Option<String> {
    (all > MAX_ROWS).then(|| format!("and {} more, which --json lists", all - MAX_ROWS))
}

fn classes(n: usize) -> String {
    format!("{n} {}", if n == 1 { "class" } else { "classes" })
}

fn time(seconds: Option<u32>) -> String {
    seconds.map_or("for ever".into(), |seconds| span(seconds.into()))
}
