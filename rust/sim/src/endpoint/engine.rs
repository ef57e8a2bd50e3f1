// SPDX-License-Identifier: GPL-2.0

//! The engine of either protocol.

use metaroce_transport::{
    metaroce, roce, settings::Protocols, Address, Config, ConnectionStatus, Engine, FlowStatus,
    Input, Path, Stop, TagConfig,
};

use super::services::{Services, Sim};
use crate::time::Nanos;

pub(super) enum AnyEngine {
    MetaRoce(Box<metaroce::Endpoint<Sim>>),
    Roce(Box<roce::Endpoint<Sim>>),
}

macro_rules! dispatch {
    ($self:ident, $engine:ident => $call:expr) => {
        match $self {
            Self::MetaRoce($engine) => $call,
            Self::Roce($engine) => $call,
        }
    };
}

impl AnyEngine {
    /// With `auto`, both ends have MetaRoCE and so use it.
    pub(super) fn new(config: &Config) -> Self {
        match config.settings.protocols() {
            Protocols::RoceV2 => Self::Roce(Box::new(Engine::new(config.local_qp))),
            _ => Self::MetaRoce(Box::new(Engine::new(config.local_qp))),
        }
    }

    pub(super) fn connect(
        &mut self,
        host: &mut Services,
        now: Nanos,
        config: &Config,
        tags: &[TagConfig],
        paths: &[Option<Path>],
        addresses: &[[Address; 2]],
    ) -> Option<()> {
        dispatch!(self, it => it.connect(host, now, config, tags, paths, addresses))
    }

    pub(super) fn handle(&mut self, host: &mut Services, now: Nanos, input: Input<'_>) {
        dispatch!(self, it => it.handle(host, now, input));
    }

    pub(super) fn transmit(&mut self, host: &mut Services, now: Nanos, budget: u32) -> Stop {
        dispatch!(self, it => it.transmit(host, now, budget))
    }

    pub(super) fn receive_unconnected(&self, host: &mut Services, now: Nanos) {
        match self {
            Self::MetaRoce(_) => metaroce::Endpoint::receive_unconnected(host, now, false),
            Self::Roce(_) => roce::Endpoint::receive_unconnected(host, now, false),
        };
    }

    pub(super) fn deadline(&self) -> Option<Nanos> {
        dispatch!(self, it => it.deadline())
    }

    pub(super) fn status(&self) -> Option<ConnectionStatus> {
        dispatch!(self, it => it.status())
    }

    pub(super) fn flows(&self) -> Box<dyn Iterator<Item = FlowStatus> + '_> {
        dispatch!(self, it => Box::new(it.flows()))
    }
}
