//! A parsed request, put aside until Kea answers. Whole, it would take 3 kB, and thousands may wait.

use std::mem::offset_of;
use std::ops::Range;

use dhcp_ebpf::wire::{Frame, LINK_ROOM, Request};
use zerocopy::IntoBytes;

/// The request's fields but for its two large ones, `frame` and `starts`.
const SMALL: [Range<usize>; 2] = [
    size_of::<Frame>()..offset_of!(Request, starts),
    offset_of!(Request, starts) + size_of::<[u16; 256]>()..size_of::<Request>(),
];

/// The small fields, the frame as far as it is used, and the start of each option that is present.
pub struct Parked(Box<[u8]>);

impl Parked {
    pub fn new(request: &Request) -> Self {
        let [first, second] = SMALL.map(|part| &request.as_bytes()[part]);
        let frame = &request.frame.as_bytes()[..LINK_ROOM + request.ip_len as usize];
        let starts = request.present.iter().map(|code| request.starts[usize::from(code)]);
        Self([first, second, frame, Vec::from_iter(starts).as_bytes()].concat().into())
    }

    pub fn restore(&self, request: &mut Request) {
        let mut rest = &self.0[..];
        let mut fill = |place: &mut [u8]| {
            let bytes;
            (bytes, rest) = rest.split_at(place.len());
            place.copy_from_slice(bytes);
        };
        SMALL.into_iter().for_each(|part| fill(&mut request.as_mut_bytes()[part]));
        fill(&mut request.frame.as_mut_bytes()[..LINK_ROOM + request.ip_len as usize]);
        for code in request.present.iter() {
            fill(request.starts[usize::from(code)].as_mut_bytes());
        }
    }
}
