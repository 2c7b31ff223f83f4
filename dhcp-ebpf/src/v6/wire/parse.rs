//! The walk through the relays' layers and the client's options.

use core::ops::ControlFlow::{Break, Continue};

use super::code;
use super::{
    Frame, HEADER_LEN, IP_LEN, MAX_IAS, MAX_OPTIONS, MAX_PARTS, MAX_RELAYS, OPTION_HEADER_LEN,
    Part, RELAY_HEADER_LEN, Request, Span, UNSET, is_link_local, is_unset, message,
};
use crate::bits::Bits;
use crate::reason::{Outcome, Reason, require};
use crate::v6::maps::{Duid, MAX_DUID, OTHER_CODES};
use crate::v6::steps::{Step, try_repeat};
use crate::verifier::{barrier, chunk, copy, opaque, reload, word, zero};
use crate::wire::{OPTIONS_ROOM, PROTOCOL_UDP, UDP_LEN};

impl Request {
    /// Checks the headers and indexes the options. Afterwards the message has come by a relay, and
    /// every option lies inside its parent. Only IAs and codes above 254 occur twice in a layer.
    #[inline(always)]
    pub fn parse(&mut self) -> Outcome {
        copy(&mut self.client, &Duid::NONE);
        [self.part_count, self.relay_count, self.ia_count, self.marks] = [zero(); 4];
        self.header = zero().to_ne_bytes();
        let Frame { ip, udp, message, .. } = &self.frame;
        let payload_len = usize::from(u16::from_be_bytes(ip.payload_len));
        let udp_len = usize::from(u16::from_be_bytes(udp.len));
        let sound = ip.next_header == PROTOCOL_UDP
            && IP_LEN + payload_len <= self.ip_len as usize
            && udp_len <= payload_len
            && udp_len >= UDP_LEN + HEADER_LEN;
        require(sound, Reason::Malformed)?;
        let can_be_answered = ip.source[0] != 0xff && !is_unset(&ip.source);
        require(message[0] == message::RELAY_FORWARD && can_be_answered, Reason::OddState)?;

        self.inner = Span::new(0, udp_len - UDP_LEN);
        [self.cursor, self.end] = [zero(); 2];
        copy(&mut self.link_address, &UNSET);
        copy(&mut self.present, &Bits::NONE);
        copy(&mut self.relayed, &Bits::NONE);
        try_repeat::<6, _>(
            self,
            MAX_OPTIONS,
            #[inline(always)]
            |request, _| request.read_relays(),
        )?;
        require(reload(&self.header) != [0; 4], Reason::RelayOption)?;
        try_repeat::<8, _>(
            self,
            MAX_OPTIONS,
            #[inline(always)]
            |request, _| request.read_client(),
        )?;
        require(self.cursor == self.end, Reason::OptionLayout)?;

        let (client, server) = (self.duid(code::CLIENT_ID), self.duid(code::SERVER_ID));
        read_duid(&mut self.client, &self.frame.message, client);
        read_duid(&mut self.server, &self.frame.message, server);
        Ok(())
    }

    /// Takes a relay's option, or after its last one enters the message inside.
    #[inline(always)]
    fn read_relays(&mut self) -> Step {
        if self.cursor == self.end {
            return self.enter();
        }
        let (code, data) = self.next_option()?;
        if code == code::RELAY_MESSAGE {
            require(self.inner.at() == 0, Reason::OptionLayout)?;
            self.inner = data;
            return Ok(Continue(()));
        }
        self.index(code, data)?;
        self.cover(self.relay_count << 16 | u32::from(code), data);
        let last = (self.relay_count as usize).wrapping_sub(1);
        let relay = &mut self.relays[opaque(last) % MAX_RELAYS];
        match code {
            code::INTERFACE_ID => relay.interface_id = data,
            code::RELAY_PORT => relay.port = data,
            _ => return Ok(Continue(())),
        }
        require(!data.is_empty(), Reason::RelayOption).map(Continue)
    }

    #[inline(always)]
    fn enter(&mut self) -> Step {
        let (at, len) = (self.inner.at(), self.inner.len());
        require(len >= HEADER_LEN, Reason::Malformed)?;
        (self.end, self.inner) = ((at + len) as u32, Span::NONE);
        self.relayed.include(&self.present);
        copy(&mut self.present, &Bits::NONE);
        let header: [u8; HEADER_LEN] = chunk(&self.frame.message, at);
        if header[0] != message::RELAY_FORWARD {
            (self.header, self.cursor) = (header, (at + HEADER_LEN) as u32);
            let is_clients = header[0] != 0 && header[0] < message::RELAY_FORWARD;
            return require(is_clients, Reason::MessageType).map(Break);
        }
        require(len >= RELAY_HEADER_LEN, Reason::Malformed)?;
        require((self.relay_count as usize) < MAX_RELAYS, Reason::RelayOption)?;
        let relay = &mut self.relays[opaque(self.relay_count as usize) % MAX_RELAYS];
        (relay.at, relay.interface_id, relay.port) = (at as u32, Span::NONE, Span::NONE);
        self.relay_count += 1;
        self.cursor = (at + RELAY_HEADER_LEN) as u32;
        self.cover(self.relay_count << 24, Span::new(at + 2, RELAY_HEADER_LEN - 2));
        let link_address = chunk(&self.frame.message, at + 2);
        if !is_unset(&link_address) && !is_link_local(&link_address) {
            copy(&mut self.link_address, &link_address);
        }
        Ok(Continue(()))
    }

    #[inline(always)]
    fn read_client(&mut self) -> Step {
        if self.cursor == self.end {
            return Ok(Break(()));
        }
        let (code, data) = self.next_option()?;
        if code == code::IA_NA || code == code::IA_PD {
            return self.read_ia(code, data).map(Continue);
        }
        self.index(code, data)?;
        if code != code::ELAPSED_TIME && code != code::SERVER_ID {
            self.cover(code.into(), data);
        }
        Ok(Continue(()))
    }

    #[inline(always)]
    fn read_ia(&mut self, code: u16, data: Span) -> Outcome {
        let count = self.ia_count as usize;
        if count >= MAX_IAS {
            self.marks |= Self::ODD;
            return Ok(());
        }
        self.ia_count += 1;
        if !self.ias[opaque(count) % MAX_IAS].read(&self.frame.message, code, data)? {
            self.marks |= Self::ODD;
        }
        barrier();
        let count = self.ia_count as usize - 1;
        for earlier in 0..MAX_IAS - 1 {
            if earlier >= opaque(count) {
                break;
            }
            require(self.ias[earlier].key() != self.ia(count).key(), Reason::OptionLayout)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn next_option(&mut self) -> Result<(u16, Span), Reason> {
        let header = u32::from_be_bytes(chunk(&self.frame.message, self.cursor as usize));
        let (at, len) = (self.cursor + OPTION_HEADER_LEN as u32, header & 0xffff);
        self.cursor = at + len;
        require(self.cursor <= self.end, Reason::Malformed)?;
        Ok(((header >> 16) as u16, Span::new(at as usize, len as usize)))
    }

    #[inline(always)]
    fn index(&mut self, code: u16, data: Span) -> Outcome {
        let member = code::masked(code);
        require(!self.present.contains(member) || member == OTHER_CODES, Reason::OptionLayout)?;
        self.present.insert(member);
        self.spans[usize::from(member)] = data;
        // A vendor class is plain if it has an enterprise number and one string.
        let string_len = || u16::from_be_bytes(chunk(&self.frame.message, data.at() + 4));
        if !code::is_plain(code, data.len() as u16)
            || (code == code::VENDOR_CLASS && usize::from(string_len()) + 6 != data.len())
        {
            self.marks |= Self::UNUSUAL;
        }
        Ok(())
    }

    /// Adds these bytes to what the fingerprint covers.
    #[inline(always)]
    fn cover(&mut self, label: u32, span: Span) {
        self.parts[opaque(self.part_count as usize) % MAX_PARTS] = Part { span, label };
        self.part_count += 1;
    }

    #[inline(always)]
    fn duid(&mut self, code: u16) -> Span {
        let data = self.option(code).unwrap_or(Span::NONE);
        if data.len() > MAX_DUID {
            self.marks |= Self::ODD;
            return Span::NONE;
        }
        data
    }
}

#[inline(always)]
fn read_duid(duid: &mut Duid, message: &[u8; OPTIONS_ROOM], data: Span) {
    let words: &mut [[u8; 8]; 4] = zerocopy::transmute_mut!(&mut *duid);
    for (i, place) in words.iter_mut().enumerate() {
        // Without a branch: below 0 the difference is all ones, and the mask makes it 0.
        let left = data.len().wrapping_sub(i * 8);
        let left = left & !opaque((left as isize >> (isize::BITS - 1)) as usize);
        copy(place, &word(message, data.at() + i * 8, left).to_le_bytes());
    }
    duid.len = data.len() as u8;
}
