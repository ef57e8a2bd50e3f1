// SPDX-License-Identifier: GPL-2.0

//! From rows to the page. The directories stay in `target/tmp`, to be looked at.

use metaroce_report::{read, render, rows::*, table, Recording, Summary, Text, PAGE, PICTURE};
use std::{
    fs,
    path::{Path, PathBuf},
};

fn directory(name: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("report")
        .join(name);
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    directory
}

/// A directory with these files, each given as its lines. Its `about.csv` is valid by default.
fn written(name: &str, files: &[(&str, &str)]) -> PathBuf {
    let directory = directory(name);
    let about = (
        "about.csv",
        "format,name,source,sweep\n1,A name,a test,loss\n",
    );
    for (file, text) in [about].iter().chain(files) {
        fs::write(directory.join(file), text).unwrap();
    }
    directory
}

fn text(directory: &Path, file: &str) -> String {
    fs::read_to_string(directory.join(file)).unwrap()
}

const RUN: (&str, &str) = ("runs.csv", "run,duration_s\n0,2\n");

#[test]
fn the_summary_leaves_out_the_warm_up() {
    let files = [
        ("runs.csv", "run,duration_s,warm_up_s,ideal_bps\n0,3,1,3200\n"),
        (
            "goodput.csv",
            "run,time_s,connection,bytes\n0,3,a,100\n0,1,a,9999\n0,2,a,100\n0,2,b,300\n0,3,b,300\n",
        ),
        (
            "queues.csv",
            "run,time_s,from,to,depth_bytes,drops,marks,trims\n\
             0,1,s,a,900,50,50,50\n0,2,s,a,70,1,2,0\n0,3,s,b,80,3,4,0\n",
        ),
        (
            "completions.csv",
            "run,workload,bytes,start_s,time_s,ideal_s\n0,w,1,0,0.9,0.1\n0,w,1,0.75,0.5,0.25\n0,w,1,2,0.25,\n",
        ),
        ("measures.csv", "run,measure,value,unit\n0,busbw,2500,b/s\n"),
    ];
    let directory = written("summary", &files);
    let summaries = render(&directory).unwrap();
    let it = &summaries[0];
    assert_eq!(
        (it.goodput_bps, it.of_ideal, it.fairness),
        (3200.0, Some(1.0), Some(0.8))
    );
    assert_eq!(
        (it.p50_s, it.p99_s, it.slowdown_p99),
        (Some(0.25), Some(0.5), Some(2.0))
    );
    assert_eq!(
        (it.peak_queue_bytes, it.drops, it.marks),
        (Some(80), Some(4), Some(6))
    );
    let shown = table(&summaries);
    assert!(
        shown.contains("busbw\n") && shown.ends_with("2.5 kb/s\n"),
        "{shown}"
    );

    let mut saved = Vec::new();
    read(&directory, |row: Summary| saved.push(row.fairness)).unwrap();
    assert_eq!(saved, [Some(0.8)]);
}

#[test]
fn a_spreadsheet_may_save_the_files() {
    let goodput =
        "\u{feff}bytes, run,time_s,note,connection\r\n250,0,1,x,a\r\n\r\n750,0,2,,a\r\n,,,,\r\n";
    let summaries = render(&written("saved", &[RUN, ("goodput.csv", goodput)])).unwrap();
    assert_eq!(summaries[0].goodput_bps, 4000.0);
}

#[test]
fn fairness_is_that_of_the_least_fair_group() {
    let goodput =
        "run,time_s,connection,group,bytes\n0,2,a,x,5\n0,2,b,x,5\n0,2,c,y,100\n0,2,d,y,300\n";
    let summaries = render(&written("groups", &[RUN, ("goodput.csv", goodput)])).unwrap();
    assert_eq!(summaries[0].fairness, Some(0.8));
}

#[test]
fn a_finite_run_is_judged_by_its_time() {
    let runs = "run,duration_s,warm_up_s,ideal_bps,ideal_s\n0,2,,8000,1.5\n1,2,3,,\n";
    let goodput = "run,time_s,connection,bytes\n0,2,a,1000\n1,2,a,1000\n";
    let files = [("runs.csv", runs), ("goodput.csv", goodput)];
    let summaries = render(&written("finite", &files)).unwrap();
    assert_eq!(summaries[0].of_ideal, Some(0.75));
    assert_eq!(&*summaries[1].error, "it ended within its warm-up");
}

#[test]
fn a_recording_that_was_cut_short_is_read() {
    for rest in ["0,4", "0,4,a,"] {
        let goodput = format!("run,time_s,connection,bytes\n0,2,a,250\n{rest}");
        let files = [
            ("runs.csv", "run,duration_s\n0,0\n"),
            ("goodput.csv", &*goodput),
        ];
        let summary = &render(&written("cut", &files)).unwrap()[0];
        assert_eq!((summary.duration_s, summary.goodput_bps), (2.0, 1000.0));
    }
}

#[test]
fn no_link_is_followed() {
    let directory = written("links", &[RUN, ("notes.txt", "mine")]);
    for name in [PAGE, "summary.csv", ".report.html.new"] {
        std::os::unix::fs::symlink("notes.txt", directory.join(name)).unwrap();
    }
    render(&directory).unwrap();
    assert_eq!(text(&directory, "notes.txt"), "mine");
    assert!(text(&directory, PAGE).contains("A name"));
}

#[test]
fn a_mistake_is_named() {
    for (file, lines, expected) in [
        ("about.csv", "format,name,source\n2,a,b\n", "has format 2"),
        ("about.csv", "", "lacks about.csv"),
        (
            "runs.csv",
            "run,duration_s\n0\n",
            "runs.csv:2: it has 1 cells",
        ),
        ("runs.csv", "run,duration_s\n", "lists no run"),
        ("runs.csv", "run;duration_s\n0;2\n", "with commas"),
        (
            "runs.csv",
            "run,duration_s\n0,1\n0,1\n",
            "runs.csv:3: run 0 is listed twice",
        ),
        (
            "runs.csv",
            "run,duration_s\n0,2s\n",
            "runs.csv:2: duration_s is \"2s\"",
        ),
        (
            "counters.csv",
            "run,time_s,count\n0,1,1\n",
            "missing field `counter`",
        ),
        (
            "counters.csv",
            "run,time_s,counter,count\n7,1,a,1\n",
            "has no run 7",
        ),
        (
            "goodput.csv",
            "run,time_s,connection,bytes\n0,NaN,a,1\n",
            "must be above 0",
        ),
    ] {
        let error = render(&written("mistake", &[RUN, (file, lines)])).unwrap_err();
        assert!(format!("{error:#}").contains(expected), "{error:#}");
    }
}

#[test]
fn absurd_numbers_are_not_drawn() {
    for number in ["NaN", "inf", "-inf", "1e308", "1e-308", "-1", "0"] {
        let files = [
            (
                "runs.csv",
                "run,sweep,sweep_value,duration_s,ideal_bps\n0,a,#,1,#\n1,b,1,#,1\n",
            ),
            ("events.csv", "run,time_s,target,action\n0,#,a,fails\n"),
            (
                "flows.csv",
                "run,time_s,connection,flow,window_packets,rtt_s\n0,#,a,0,#,#\n",
            ),
            (
                "completions.csv",
                "run,workload,bytes,start_s,time_s,ideal_s\n0,w,1,0,#,1\n0,w,1,0,1,#\n",
            ),
            ("measures.csv", "run,measure,value\n0,m,#\n1,m,1\n"),
        ];
        let files = files.map(|(file, lines)| (file, lines.replace('#', number)));
        let files = files.each_ref().map(|(file, lines)| (*file, &**lines));
        let directory = written("absurd", &files);
        render(&directory).unwrap();
        let page = text(&directory, PAGE);
        assert!(page.contains("<polyline"), "{number}");
        assert!(!page.contains("NaN") && !page.contains("inf"), "{number}");
    }
}

#[test]
fn only_a_recording_is_replaced() {
    let directory = written("replace", &[RUN, ("notes.txt", "mine")]);
    Recording::create(&directory, &About::default()).unwrap();
    assert!(!directory.join("runs.csv").exists());
    assert_eq!(text(&directory, "notes.txt"), "mine");

    fs::write(directory.join("about.csv"), "who,what\nme,mine\n").unwrap();
    assert!(Recording::create(&directory, &About::default()).is_err());
    assert_eq!(text(&directory, "about.csv"), "who,what\nme,mine\n");
}

/// Made-up rows of every kind for a leaf-spine fabric, in which each name starts with `prefix`.
struct Fabric {
    prefix: &'static str,
    hosts: u32,
    leaves: u32,
    planes: u32,
    intervals: u32,
}

impl Fabric {
    fn name(&self, kind: &str, number: u32) -> Text {
        format!("{}{kind}{number}", self.prefix).into()
    }

    fn topology(&self, out: &mut Recording, run: u32) -> anyhow::Result<()> {
        let node = |node, tier, plane| Node {
            run,
            node,
            tier,
            plane,
            ..Node::default()
        };
        for host in 0..self.hosts {
            out.add(&node(self.name("host", host), 0, None))?;
        }
        for plane in (0..self.planes).map(Some) {
            let link = |from, to| Link {
                run,
                from,
                to,
                plane,
                ..Link::default()
            };
            for leaf in 0..self.leaves {
                out.add(&node(self.name("leaf", leaf), 1, plane))?;
                out.add(&node(self.name("spine", leaf), 2, plane))?;
                for spine in 0..self.leaves {
                    out.add(&link(self.name("leaf", leaf), self.name("spine", spine)))?;
                }
            }
            for host in 0..self.hosts {
                out.add(&link(
                    self.name("host", host),
                    self.name("leaf", host % self.leaves),
                ))?;
            }
        }
        let (target, action) = (self.name("spine", 0), self.name("action", 0));
        out.add(&Event {
            run,
            time_s: 0.5,
            target,
            plane: Some(0),
            action,
            ..Event::default()
        })
    }

    fn samples(&self, out: &mut Recording, run: u32, interval: u32) -> anyhow::Result<()> {
        let time_s = f64::from(interval) / f64::from(self.intervals);
        for host in 0..self.hosts {
            let (connection, amount) = (self.name("qp", host), (host * 7 + interval) % 23 + run);
            let (bytes, value) = (u64::from(amount), f64::from(amount + 1));
            out.add(&Goodput {
                run,
                time_s,
                connection: connection.clone(),
                bytes,
                ..Goodput::default()
            })?;
            for flow in 0..self.planes {
                out.add(&Flow {
                    run,
                    time_s,
                    connection: connection.clone(),
                    flow,
                    plane: Some(flow),
                    window_packets: Some(value),
                    rtt_s: Some(value * 1e-5),
                    bytes: Some(bytes),
                })?;
            }
            let (from, to) = (connection, self.name("leaf", host % self.leaves));
            out.add(&Queue {
                run,
                time_s,
                from,
                to,
                depth_bytes: bytes,
                drops: 1,
                marks: 2,
                ..Queue::default()
            })?;
            let workload = self.name("workload", 0);
            out.add(&Completion {
                run,
                workload,
                bytes,
                start_s: time_s,
                time_s: value,
                ideal_s: Some(1.0),
            })?;
        }
        out.add(&Count {
            run,
            time_s,
            counter: self.name("counter", 0),
            count: 1,
        })
    }

    fn report(&self, name: &str, runs: u32) -> anyhow::Result<PathBuf> {
        let (directory, any) = (directory(name), self.name("text", 0));
        let about = About {
            name: any.clone(),
            description: any.clone(),
            source: any.clone(),
            sweep: any.clone(),
            ..About::default()
        };
        let mut out = Recording::create(&directory, &about)?;
        for run in 0..runs {
            let (variant, sweep) = (self.name("variant", run % 2), self.name("value", run / 2));
            out.add(&Run {
                run,
                variant,
                sweep,
                duration_s: 1.0,
                error: any.clone(),
                ..Run::default()
            })?;
            out.add(&Measure {
                run,
                measure: any.clone(),
                value: run.into(),
                unit: any.clone(),
            })?;
            self.topology(&mut out, run)?;
            (1..=self.intervals).try_for_each(|interval| self.samples(&mut out, run, interval))?;
        }
        out.finish()?;
        render(&directory)?;
        Ok(directory)
    }
}

const SMALL: Fabric = Fabric {
    prefix: "",
    hosts: 4,
    leaves: 2,
    planes: 2,
    intervals: 20,
};

#[test]
fn the_page_has_every_plot() {
    let page = text(&SMALL.report("small", 4).unwrap(), PAGE);
    for title in [
        "Goodput, by text0",
        "Goodput of all connections",
        "spine0 (plane 0) action0",
        "over the ideal (cumulative)",
        "Fairness (Jain",
        "4 hosts, 8 switches and 16 links",
        "Window, in packets, of 8 flows",
        "Round trip of 8 flows",
        "qp3 flow 1, plane 1",
        "by plane",
        "Queue depth",
        "Drops per second",
        "Marks per second",
        "counter0 per second",
    ] {
        assert!(page.contains(title), "{title}");
    }
    assert!(!page.contains("Trims per second"));
}

#[test]
fn names_stay_text() {
    let prefix = "=1,\"<b>&\u{1b}";
    let directory = Fabric { prefix, ..SMALL }.report("names", 4).unwrap();
    for file in [PAGE, PICTURE] {
        let markup = text(&directory, file);
        assert!(
            markup.contains("=1,&quot;&lt;b&gt;&amp;") && !markup.contains("<b>"),
            "{file}"
        );
    }
    assert!(!text(&directory, PICTURE).contains('\u{1b}'));

    let files = fs::read_dir(&directory)
        .unwrap()
        .map(|it| it.unwrap().path());
    for path in files.filter(|path| path.extension().is_some_and(|it| it == "csv")) {
        let rows = Vec::from_iter(csv::Reader::from_path(&path).unwrap().records().flatten());
        let cells = || rows.iter().flatten();
        assert!(cells().any(|cell| cell.starts_with("'=")), "{path:?}");
        assert!(!cells().any(|cell| cell.starts_with('=')), "{path:?}");
    }
    let summaries = render(&directory).unwrap();
    assert_eq!(*summaries[0].variant, format!("{prefix}variant0"));
    assert!(!table(&summaries).contains('\u{1b}'));
}

#[test]
fn a_large_fabric_makes_a_small_page() {
    let fabric = Fabric {
        hosts: 1024,
        leaves: 32,
        planes: 4,
        intervals: 4,
        ..SMALL
    };
    let page = text(&fabric.report("large", 1).unwrap(), PAGE);
    assert!(page.contains("of 4096 flows") && page.contains("mean of plane 3"));
    assert!(page.len() < 300_000, "{} bytes", page.len());
}
