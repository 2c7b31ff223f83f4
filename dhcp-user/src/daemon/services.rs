//! The node's one or two families together: what they are all told, and what they say as one.

use std::time::Duration;

use anyhow::Result;
use dhcp_ebpf::maps::{Interface, MAX_INTERFACES, OnLinkKey};
use dhcp_engine::{Event, Family};

use super::Args;
use super::driver::Listener;
use super::family::{Ipv4, Ipv6};
use super::service::{Service, Tasks};

const COMPARE_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Services {
    pub ipv4: Option<Service<Ipv4>>,
    pub ipv6: Option<Service<Ipv6>>,
}

/// Runs the same code for each family that is served. A closure could not have two types.
macro_rules! for_each {
    ($services:expr, |$service:ident| $body:expr) => {{
        if let Some($service) = &$services.ipv4 {
            $body;
        }
        if let Some($service) = &$services.ipv6 {
            $body;
        }
    }};
}

impl Services {
    pub async fn locate_kea(&self, args: &Args, tasks: &mut Tasks) -> Result<()> {
        for_each!(self, |it| it.locate_kea(args, tasks).await?);
        Ok(())
    }

    pub async fn drain(&self) -> Result<()> {
        for_each!(self, |it| it.mailbox.tell(Event::Drain).await?);
        Ok(())
    }

    /// One that has ended already cannot be told, and need not be.
    pub async fn stop(&self) {
        for_each!(self, |it| _ = it.mailbox.tell(Event::Stop).await);
    }

    pub async fn set_attached(&self, is_attached: bool) -> Result<()> {
        for_each!(self, |it| it.mailbox.tell(Event::Attached(is_attached)).await?);
        Ok(())
    }

    /// Returns once the maps have them.
    pub async fn set_interfaces(
        &self,
        served_on: [Interface; MAX_INTERFACES],
        on_link: &[(OnLinkKey, dhcp_ebpf::maps::Ipv4)],
    ) -> Result<()> {
        let on_link = || on_link.to_vec();
        for_each!(self, |it| it
            .mailbox
            .tell(Event::Interfaces { served_on, on_link: on_link() })
            .await?);
        self.are_alive().await
    }

    pub async fn listen(
        &self,
        family: Family,
        place: usize,
        listener: Option<Listener>,
    ) -> Result<()> {
        match (family, &self.ipv4, &self.ipv6) {
            (Family::V4, Some(it), _) => it.mailbox.listen(place, listener).await,
            (Family::V6, _, Some(it)) => it.mailbox.listen(place, listener).await,
            _ => Ok(()),
        }
    }

    /// Whether each forwarder has dealt with all that was sent to it before.
    pub async fn are_alive(&self) -> Result<()> {
        for_each!(self, |it| it.mailbox.inspect(|_, _| ()).await?);
        Ok(())
    }

    /// Why the node should get no traffic. Its route is one for both families.
    pub async fn unready(&self) -> Result<Option<String>> {
        let mut causes = Vec::new();
        for_each!(self, |it| causes.extend(it.reporter.unready().await?));
        Ok(causes.into_iter().next())
    }

    pub async fn metrics(&self) -> Result<String> {
        let mut text = String::new();
        for_each!(self, |it| text += &it.reporter.metrics().await?);
        prometheus_client::encoding::text::encode_eof(&mut text)?;
        Ok(text)
    }

    /// See [`Event::OtherFamily`].
    pub async fn share_readiness(&self) -> Result<()> {
        let (Some(ipv4), Some(ipv6)) = (&self.ipv4, &self.ipv6) else {
            return std::future::pending().await;
        };
        let mut was_ready = true;
        loop {
            let is_ready = ipv4.mailbox.inspect(|engine, _| engine.unready().is_none()).await?;
            if std::mem::replace(&mut was_ready, is_ready) != is_ready {
                ipv6.mailbox.tell(Event::OtherFamily { is_ready }).await?;
            }
            tokio::time::sleep(COMPARE_EVERY).await;
        }
    }
}
