// SPDX-License-Identifier: GPL-2.0

//! The live view.

use super::{snapshot::Snapshot, view};
use crate::table::{self, Line, Tone};
use anyhow::Result;
use crossterm::{
    cursor::{Hide, MoveTo, Show},
    event::{self, Event, KeyCode, KeyModifiers},
    execute, queue,
    style::Print,
    terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen},
};
use serde::Serialize;
use std::{
    io::{self, IsTerminal, Write},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

/// Watch devices, planes, queue pairs and flows live
///
/// Queue pairs with a sick flow come first. Keys: q quits, f hides or shows healthy flows, space
/// pauses, and the arrow and page keys scroll. With --json, or when the output is not a terminal,
/// each update is printed after the last. In JSON its "time" is in seconds since 1970.
#[derive(clap::Args)]
pub struct Top {
    /// The device to watch [default: all]
    device: Option<String>,
    /// Seconds between updates
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = crate::seconds)]
    interval: Duration,
    /// Stop after this many updates
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
}

/// One line of the JSON output.
#[derive(Serialize)]
struct Update<'a> {
    /// When the snapshot was taken, in seconds since the Unix epoch.
    time: f64,
    #[serde(flatten)]
    snapshot: &'a Snapshot,
}

/// The terminal, taken over until this is dropped.
struct Screen {
    first_line: usize,
    all_flows: bool,
    paused: bool,
}

impl Screen {
    fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self {
            first_line: 0,
            all_flows: true,
            paused: false,
        };
        execute!(io::stdout(), EnterAlternateScreen, Hide)?;
        Ok(screen)
    }

    /// The width, and the height less the line of help. A serial line reports no size.
    fn size() -> (usize, u16) {
        let size = terminal::size()
            .ok()
            .filter(|&(width, height)| width != 0 && height != 0);
        let (width, height) = size.unwrap_or((80, 24));
        (width.into(), height - 1)
    }

    fn draw(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        let (width, height) = Self::size();
        let lines = view::render(snapshot, self.all_flows);
        self.first_line = self
            .first_line
            .min(lines.len().saturating_sub(height.into()));

        let mut help = String::from("q quit  f flows  space pause  arrows scroll");
        let below = lines
            .len()
            .saturating_sub(self.first_line + usize::from(height));
        help.extend((below != 0).then(|| format!("  ({below} more lines)")));
        help.extend(self.paused.then_some("  PAUSED"));
        let help = Line::new(Tone::Faint, help);

        let mut frame = Vec::new();
        for row in 0..=height {
            let line = lines.get(self.first_line + usize::from(row));
            let line = if row == height { Some(&help) } else { line };
            let text = line.map(|line| line.styled(width)).unwrap_or_default();
            queue!(
                frame,
                MoveTo(0, row),
                Clear(ClearType::CurrentLine),
                Print(text)
            )?;
        }
        io::stdout().write_all(&frame)?;
        io::stdout().flush()
    }

    /// Shows `snapshot` until it is time for the next. Returns false if the user quits.
    fn show(&mut self, snapshot: &Snapshot, interval: Duration) -> io::Result<bool> {
        let deadline = Instant::now() + interval;
        loop {
            self.draw(snapshot)?;
            if !self.paused && !event::poll(deadline.saturating_duration_since(Instant::now()))? {
                return Ok(true);
            }
            let Event::Key(key) = event::read()? else {
                continue;
            };
            let page = usize::from(Self::size().1);
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(false),
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(false),
                KeyCode::Char('f') => self.all_flows = !self.all_flows,
                KeyCode::Char(' ') => self.paused = !self.paused,
                KeyCode::Down => self.first_line += 1,
                KeyCode::PageDown => self.first_line += page,
                KeyCode::Up => self.first_line = self.first_line.saturating_sub(1),
                KeyCode::PageUp => self.first_line = self.first_line.saturating_sub(page),
                KeyCode::Home => self.first_line = 0,
                _ => {}
            }
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A terminal that cannot be restored cannot show a complaint either.
        let _ = execute!(io::stdout(), Show, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

impl Top {
    pub fn run(self, json: bool) -> Result<bool> {
        let take = || Snapshot::take(self.device.as_deref());
        let mut snapshot = take()?;
        let mut screen = (!json && io::stdout().is_terminal())
            .then(Screen::open)
            .transpose()?;
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            match &mut screen {
                Some(screen) => {
                    if !screen.show(&snapshot, self.interval)? {
                        break;
                    }
                }
                None => std::thread::sleep(self.interval),
            }
            snapshot = take()?.since(&snapshot);
            snapshot.rank();
            if json {
                let update = Update {
                    time: SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64(),
                    snapshot: &snapshot,
                };
                writeln!(io::stdout(), "{}", serde_json::to_string(&update)?)?;
            } else if screen.is_none() {
                table::print(&view::render(&snapshot, true))?;
                table::print(&[Line::default()])?;
            }
        }
        Ok(true)
    }
}
