// SPDX-License-Identifier: GPL-2.0

//! The shortest paths of a fabric.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};

use crate::plan::Route;

/// Hosts, planes of equally many switches, and the links between them.
///
/// Hosts are the first nodes. Each has one cable to a switch of each plane, and forwards nothing.
/// The links 2k and 2k + 1 are the directions of cable k.
#[derive(Clone, Debug)]
pub struct Graph {
    hosts: usize,
    planes: usize,
    switches: usize,
    /// The node that each link leaves.
    sources: Vec<usize>,
    /// The links that leave each node. A host's are in the order of the planes.
    exits: Vec<Vec<usize>>,
}

impl Graph {
    /// One with this many `switches` in a plane. The `cables` are in the order of their planes.
    pub fn new(
        hosts: usize,
        planes: usize,
        switches: usize,
        cables: impl IntoIterator<Item = [usize; 2]>,
    ) -> Self {
        let sources = Vec::from_iter(cables.into_iter().flatten());
        let mut exits = vec![Vec::new(); hosts + planes * switches];
        for (link, &node) in sources.iter().enumerate() {
            exits[node].push(link);
        }
        Self {
            hosts,
            planes,
            switches,
            sources,
            exits,
        }
    }

    /// How many hosts there are.
    pub fn hosts(&self) -> usize {
        self.hosts
    }

    /// How many planes there are.
    pub fn planes(&self) -> usize {
        self.planes
    }

    /// How many links there are.
    pub fn links(&self) -> usize {
        self.sources.len()
    }

    /// The node of a plane's switch with this number.
    pub fn switch(&self, plane: usize, number: usize) -> usize {
        self.hosts + plane * self.switches + number
    }

    /// The node that a link leaves.
    #[inline]
    pub fn source(&self, link: usize) -> usize {
        self.sources[link]
    }

    /// The node that a link leads to.
    #[inline]
    pub fn target(&self, link: usize) -> usize {
        self.sources[link ^ 1]
    }

    /// The links that leave a node.
    #[inline]
    pub fn exits(&self, node: usize) -> &[usize] {
        &self.exits[node]
    }

    /// The link from a host into a plane.
    #[inline]
    pub fn port(&self, host: usize, plane: usize) -> usize {
        self.exits[host][plane]
    }

    /// A switch's number within its plane.
    #[inline]
    fn number(&self, switch: usize) -> usize {
        (switch - self.hosts) % self.switches
    }
}

/// The next hops from every switch of a plane toward one of them.
#[derive(Clone, Debug)]
struct Table {
    /// Where each switch's links begin, and where the last one's end.
    starts: Vec<u32>,
    links: Vec<u32>,
}

/// Every shortest path, found when its destination is first asked for.
#[derive(Clone, Debug)]
pub struct Routes {
    graph: Graph,
    is_avoided: Vec<bool>,
    /// By the node of a destination's switch.
    tables: Vec<OnceCell<Table>>,
    /// The links between switches that leave each node.
    trunks: Vec<Vec<usize>>,
    /// Each link's own number, to lend as a list of one.
    numbers: Vec<u32>,
}

impl Routes {
    /// Routes over all links.
    pub fn new(graph: Graph) -> Self {
        let trunks = graph.exits.iter().map(|exits| {
            let links = exits.iter().copied();
            Vec::from_iter(links.filter(|&link| graph.target(link) >= graph.hosts))
        });
        Self {
            is_avoided: vec![false; graph.links()],
            tables: vec![OnceCell::new(); graph.exits.len()],
            trunks: trunks.collect(),
            numbers: (0..graph.links() as u32).collect(),
            graph,
        }
    }

    /// What they cross.
    #[inline]
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Routes over all links but these from now on.
    pub fn avoid(&mut self, links: &[usize]) {
        self.is_avoided.fill(false);
        links.iter().for_each(|&link| self.is_avoided[link] = true);
        self.tables.fill(OnceCell::new());
    }

    /// The links of equal cost from a `switch` of `plane` toward `host`. There may be none.
    #[inline]
    pub fn next_hops(&self, switch: usize, plane: usize, host: usize) -> &[u32] {
        let last = self.graph.port(host, plane) ^ 1;
        let edge = self.graph.source(last);
        if self.is_avoided[last] {
            return &[];
        }
        if switch == edge {
            return &self.numbers[last..=last];
        }
        let table = self.tables[edge].get_or_init(|| self.search(plane, edge));
        let number = self.graph.number(switch);
        &table.links[table.starts[number] as usize..table.starts[number + 1] as usize]
    }

    fn search(&self, plane: usize, edge: usize) -> Table {
        let (graph, first) = (&self.graph, self.graph.switch(plane, 0));
        let mut distances = vec![None; graph.switches];
        distances[edge - first] = Some(0u32);
        let mut queue = VecDeque::from([(edge, 0)]);
        while let Some((switch, distance)) = queue.pop_front() {
            for &link in &self.trunks[switch] {
                let neighbour = graph.target(link);
                if distances[neighbour - first].is_none() && !self.is_avoided[link ^ 1] {
                    distances[neighbour - first] = Some(distance + 1);
                    queue.push_back((neighbour, distance + 1));
                }
            }
        }

        let (mut starts, mut links) = (vec![0], Vec::new());
        for (number, own) in distances.iter().enumerate() {
            for &link in &self.trunks[first + number] {
                let next = distances[graph.target(link) - first];
                if next.is_some_and(|next| Some(next + 1) == *own) && !self.is_avoided[link] {
                    links.push(link as u32);
                }
            }
            starts.push(links.len() as u32);
        }
        Table { starts, links }
    }

    /// All of them, with the hosts that a switch reaches alike in one route.
    pub(crate) fn list(&self) -> Vec<Route> {
        let (graph, mut routes) = (&self.graph, Vec::new());
        for switch in graph.hosts..graph.exits.len() {
            let plane = (switch - graph.hosts) / graph.switches;
            let mut alike = BTreeMap::<_, Vec<_>>::new();
            for host in 0..graph.hosts {
                let via = self.next_hops(switch, plane, host);
                if !via.is_empty() {
                    alike.entry(via).or_default().push(host);
                }
            }
            routes.extend(alike.into_iter().map(|(via, hosts)| Route {
                switch,
                hosts,
                via: via.iter().map(|&link| link as usize).collect(),
            }));
        }
        routes
    }
}
