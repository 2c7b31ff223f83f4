//! The forwarder changes what it must, and nothing else, on the way to Kea and on the way back.
//!
//! The input is a [`Case`], the request's options, and after their END those of Kea's reply.

use arbitrary::Unstructured;
use dhcp_ebpf::maps::Timers;
use dhcp_engine::Seconds;
use dhcp_engine::forward::{Cut, Message, Selection, for_client, for_kea};
use fastrand::Rng;

use super::{Property, noise};
use crate::SERVED;
use crate::frame::{OPTIONS_START, split_options};

const LINK: [u8; 4] = [198, 18, 13, 1];
const CASE_LEN: usize = 64;
const INFORM: u8 = 8;

pub struct Edits;

struct Case {
    /// From `op` to `giaddr`.
    header: [u8; 28],
    selection: Selection,
    lease_time: Option<u32>,
    cut: Option<Cut>,
}

impl Case {
    fn read(mut bytes: Unstructured) -> arbitrary::Result<Self> {
        let mut header: [u8; 28] = bytes.arbitrary()?;
        let [asked, ordinary, renew, rebind, renew_ppm, rebind_ppm] = bytes.arbitrary()?;
        let [bound, relayed, by_link, holds, cuts, certain] = bytes.arbitrary()?;
        for (is_set, at) in [(bound, 12), (relayed, 24)] {
            header[at..at + 4].iter_mut().for_each(|byte| *byte *= u8::from(is_set));
        }
        let timers = Timers { renew, rebind, renew_ppm, rebind_ppm };
        Ok(Self {
            header,
            selection: if by_link { Selection::Link(LINK) } else { Selection::Subnet(LINK) },
            lease_time: holds.then_some(asked),
            cut: cuts.then_some(Cut {
                asked: Seconds(asked),
                ordinary: Seconds(ordinary),
                certain,
                timers,
            }),
        })
    }

    fn message(&self, options: &[u8]) -> Message {
        let payload = [&self.header[..], &[7; 208], &[99, 130, 83, 99], options].concat();
        Message::parse(&payload).unwrap()
    }
}

/// Options as the lab's own decoder reads them.
#[derive(Debug)]
struct Options<'a>(Vec<(u8, &'a [u8])>);

impl<'a> Options<'a> {
    fn of(payload: &'a [u8]) -> Self {
        Self(split_options(&payload[OPTIONS_START..]))
    }

    fn all(&self, code: u8) -> Vec<&'a [u8]> {
        self.0.iter().filter(|option| option.0 == code).map(|option| option.1).collect()
    }

    fn kind(&self) -> Option<u8> {
        <[u8; 1]>::try_from(*self.all(53).first()?).ok().map(|[kind]| kind)
    }

    fn time(&self, code: u8) -> Option<u32> {
        (*self.all(code).first()?).try_into().ok().map(u32::from_be_bytes)
    }

    /// Kea takes a selection of zeros, or of another length, as none.
    fn selects_by(&self, code: u8) -> bool {
        self.all(code).first().is_some_and(|data| data.len() == 4 && *data != [0; 4])
    }

    fn without(&self, codes: &[u8]) -> Vec<(u8, &'a [u8])> {
        self.0.iter().filter(|option| !codes.contains(&option.0)).copied().collect()
    }
}

/// Those that are whole. Option 82 has neither PAD nor END.
fn sub_options(mut bytes: &[u8]) -> Options<'_> {
    let next = || {
        let ([code, len], rest) = bytes.split_first_chunk()?;
        let data;
        (data, bytes) = rest.split_at_checked((*len).into())?;
        Some((*code, data))
    };
    Options(std::iter::from_fn(next).collect())
}

impl Property for Edits {
    fn example(&self, rng: &mut Rng) -> Vec<u8> {
        let mut input = noise(rng, CASE_LEN);
        for kinds in [[1, 3, 3, INFORM], [2, 5, 5, 6]] {
            input.extend([53, 1, rng.choice(kinds).unwrap()]);
            if rng.bool() {
                input.extend([51, 4].into_iter().chain(noise(rng, 4)));
            }
            for _ in 0..rng.u8(..8) {
                let code = rng.choice([51, 51, 54, 58, 59, 82, 82, 118, rng.clone().u8(1..255)]);
                let mut data = match rng.u8(..8) {
                    0 => vec![rng.choice([1, 5, 11]).unwrap(), 4, 10, 0, 0, 1],
                    1 => noise(rng, 255),
                    2 => rng.choice([vec![0; 4], vec![5, 4, 0, 0, 0, 0]]).unwrap(),
                    _ => noise(rng, 4),
                };
                data.truncate(if rng.u8(..4) == 0 { rng.usize(..=data.len()) } else { 255 });
                input.extend([code.unwrap(), data.len() as u8].into_iter().chain(data));
            }
            input.push(255);
        }
        input
    }

    fn check(&mut self, input: &[u8]) -> bool {
        let Some((case, bytes)) = input.split_at_checked(CASE_LEN) else { return false };
        let case = Case::read(Unstructured::new(case)).unwrap();
        let mut rest = bytes;
        while let [code @ 0..=254, after @ ..] = rest {
            let len = if *code == 0 { 0 } else { 1 + usize::from(*after.first().unwrap_or(&0)) };
            rest = after.get(len..).unwrap_or_default();
        }
        let keas = rest.get(1..).unwrap_or_default();
        let (request, reply) = (case.message(bytes), case.message(keas));
        let (asked, keas) = (Options(split_options(bytes)), Options(split_options(keas)));

        let sent = for_kea(&request, case.selection, SERVED.octets(), case.lease_time.map(Seconds));
        check_request(&case, &asked, &sent.to_bytes());
        let told = for_client(reply, &request, SERVED.octets(), case.cut);
        check_reply(&case, &asked, &keas, &told.to_bytes())
    }
}

fn check_request(case: &Case, asked: &Options, payload: &[u8]) {
    let mut header = case.message(&[]).to_bytes();
    header[3] = header[3].saturating_add(1);
    if asked.kind() == Some(INFORM) {
        header[12..16].fill(0);
    }
    assert_eq!(payload[..OPTIONS_START], header[..OPTIONS_START]);

    let sent = Options::of(payload);
    assert_eq!(sent.without(&[51, 82, 118]), asked.without(&[51, 82, 118]));
    match case.lease_time {
        Some(time) => assert_eq!(sent.all(51), [time.to_be_bytes()]),
        None => assert_eq!(sent.all(51), asked.all(51)),
    }

    // What the request says of its subnet stands, and we add what it lacks. Kea must take the
    // server id that the client sees for its own.
    let (theirs, ours) = (asked.all(82).concat(), sent.all(82).concat());
    let (theirs, ours) = (sub_options(&theirs), sub_options(&ours));
    assert_eq!(ours.without(&[5, 11]), theirs.without(&[5, 11]));
    let (served, mut server) = (SERVED.octets(), theirs.all(11));
    if server.first() != Some(&&served[..]) {
        server = vec![&served];
    }
    let mut link = if theirs.selects_by(5) { theirs.all(5) } else { Vec::new() };
    let mut subnet = asked.all(118);
    match case.selection {
        _ if asked.selects_by(118) => {}
        Selection::Link(_) if theirs.selects_by(5) => {}
        Selection::Link(_) => link = vec![&LINK],
        Selection::Subnet(_) => subnet = vec![&LINK],
    }
    assert_eq!((ours.all(11), ours.all(5), sent.all(118)), (server, link, subnet));
    assert!(ours.selects_by(5) || sent.selects_by(118), "Kea would go by the node's own subnet");
}

/// Returns whether a lease was cut back.
fn check_reply(case: &Case, asked: &Options, keas: &Options, payload: &[u8]) -> bool {
    let told = Options::of(payload);
    assert_eq!((&payload[4..8], &payload[16..24]), (&case.header[4..8], &case.header[16..24]));
    if !matches!(keas.kind(), None | Some(2 | 5 | 6)) {
        assert_eq!(told.0, keas.0);
        return false;
    }
    let edited = [51, 54, 58, 59, 82, 118];
    assert_eq!(told.without(&edited), keas.without(&edited));
    assert!(keas.kind().is_none() || told.all(54) == [SERVED.octets()]);
    assert!(told.all(118).is_empty() || !asked.all(118).is_empty(), "our option 118 got out");

    let (bound, relayed) = (case.header[12..16] != [0; 4], case.header[24..28] != [0; 4]);
    let direct = asked.kind() == Some(INFORM) && (bound || !relayed);
    assert_eq!(told.all(82).concat(), if direct { Vec::new() } else { asked.all(82).concat() });
    assert!(told.0.iter().skip_while(|option| option.0 != 82).all(|option| option.0 == 82));

    let (granted, time) = (keas.time(51), told.time(51));
    assert!(time <= granted && time.is_some() == granted.is_some(), "more than Kea granted");
    if let Some(cut) = case.cut.filter(|cut| cut.certain) {
        assert!(time <= Some(cut.ordinary.0), "the client sees its hold");
    }
    if time == granted {
        assert_eq!([58, 59].map(|code| told.all(code)), [58, 59].map(|code| keas.all(code)));
        return false;
    }
    assert_eq!(time, case.cut.map(|cut| cut.ordinary.0));
    let times = [58, 59, 51].into_iter().filter_map(|code| told.time(code));
    assert!(times.is_sorted_by(|a, b| a < b), "T1 and T2 do not fit the lease");
    true
}
