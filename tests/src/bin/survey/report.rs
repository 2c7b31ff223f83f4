//! What became of each config, and the totals.

use std::{collections::BTreeMap, fmt};

use dhcp_lab::{Tally, Version};

/// A config with a class for each machine may have hundreds.
const CAUSES_SHOWN: usize = 6;
const REQUESTS_SHOWN: usize = 5;

pub enum Outcome {
    Played {
        version: Version,
        changes: Vec<String>,
        findings: Findings,
    },
    /// Kea alone is of no use with this config, for this reason.
    LeftOut(String),
    /// The lab or the daemon broke down, which counts against us.
    Failed,
}

#[derive(Default)]
pub struct Findings {
    /// The misses that count. `None` if Kea alone serves no such client.
    pub renewals: Option<Vec<Miss>>,
    pub boots: Option<Vec<Miss>>,
    pub compared: Tally,
    pub differences: Vec<String>,
    /// What `status` says.
    pub causes: Vec<String>,
}

pub struct Miss {
    pub why: &'static str,
    pub request: String,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (version, changes, findings) = match self {
            Self::Played { version, changes, findings } => (version.number(), changes, findings),
            Self::LeftOut(why) => return write!(f, "left out: {why}"),
            Self::Failed => return write!(f, "FAILED; see the logs above"),
        };
        let Findings { renewals, boots, compared, differences, causes } = findings;
        let [renews, boot] = [renewals, boots].map(|misses| match misses.as_deref() {
            None => "-",
            Some([]) => "yes",
            Some(_) => "NO",
        });
        write!(f, "Kea {version}  renews {renews:<3}  boots {boot:<3}  ")?;
        write!(f, "differs in {} of {} hits", compared.different, compared.hits)?;
        if !changes.is_empty() {
            write!(f, "\n    run with: {}", changes.join(", "))?;
        }
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for Miss { why, request } in [renewals, boots].into_iter().flatten().flatten() {
            by_reason.entry(why).or_default().push(request.as_str());
        }
        for (why, requests) in &by_reason {
            let (shown, rest) = requests.split_at(requests.len().min(REQUESTS_SHOWN));
            write!(f, "\n    {why}: {}", shown.join(", "))?;
            if !rest.is_empty() {
                write!(f, " and {} more", rest.len())?;
            }
        }
        for cause in causes.iter().take(CAUSES_SHOWN) {
            write!(f, "\n    status: {cause}")?;
        }
        differences.iter().try_for_each(|difference| write!(f, "\n    DIFFERS: {difference}"))
    }
}

#[derive(Default)]
pub struct Totals {
    renew: Share,
    boot: Share,
    pub differ: Share,
    left_out: usize,
    pub failed: usize,
}

#[derive(Default)]
pub struct Share {
    pub count: usize,
    of: usize,
}

impl Totals {
    pub fn add(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Played { findings, .. } => {
                findings.renewals.iter().for_each(|misses| self.renew.add(misses.is_empty()));
                findings.boots.iter().for_each(|misses| self.boot.add(misses.is_empty()));
                self.differ.add(!findings.differences.is_empty());
            }
            Outcome::LeftOut(_) => self.left_out += 1,
            Outcome::Failed => {
                self.failed += 1;
                self.renew.add(false);
                self.boot.add(false);
            }
        }
    }
}

impl Share {
    fn add(&mut self, counts: bool) {
        self.count += usize::from(counts);
        self.of += 1;
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { renew, boot, differ, left_out, failed } = self;
        writeln!(f, "Renew from the kernel  {renew}\nBoot from the kernel   {boot}")?;
        write!(f, "Differ from Kea        {differ}\n{left_out} left out, {failed} failed")
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let percent = self.count as f64 * 100.0 / self.of.max(1) as f64;
        write!(f, "{} of {} ({percent:.1}%)", self.count, self.of)
    }
}
