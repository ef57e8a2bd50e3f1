// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of congestion control, kept out of the data path.

use super::Sender;
use crate::{metaroce::context::Cx, Host, Nanos, Platform, Trace};

impl<P: Platform> Sender<P> {
    /// Traces the round trip that an ack has measured, and what it did to the windows.
    #[cold]
    pub(super) fn trace_ack(&mut self, cx: &mut Cx<'_, impl Host<P>>, flow: u16, rtt: Nanos) {
        if let Some(srtt) = self.flows.get(usize::from(flow)).map(|it| it.rtt.smoothed) {
            cx.trace(Trace::Rtt { flow, rtt, srtt });
        }
        self.trace_windows(cx);
    }

    /// Traces each window that has changed. One flow's ack or loss may change another's.
    #[cold]
    pub(super) fn trace_windows(&mut self, cx: &mut Cx<'_, impl Host<P>>) {
        let total = self.windows.total();
        for (flow, state) in (0..=u16::MAX).zip(self.flows.iter_mut()) {
            let own = self.windows.of(flow);
            if core::mem::replace(&mut state.traced_window, own) != own {
                cx.trace(Trace::Window { flow, own, total });
            }
        }
    }
}
