// SPDX-License-Identifier: GPL-2.0

//! Applies a file's variants, its sweep and the command line's overrides.

use metaroce_transport::settings::Key;

use crate::document::{suggest, Entry, Value};
use crate::limits::{COPIED_ENTRIES, TABLE_KEYS, VARIANTS};
use crate::quantity::magnitude;
use crate::{topology, Error, Options, Result, FILE_KEYS};

/// No key lies deeper than this.
const DEPTH: usize = 6;
/// The keys that hold a list of tables, or one table for a list of one.
const LISTS: [&str; 3] = ["link", "workload", "event"];

/// One variant, with one value for each swept key.
#[derive(Clone)]
pub(crate) struct Case {
    pub(crate) root: Entry,
    /// The variant's name, and each swept key but the next with its value.
    pub(crate) labels: Vec<String>,
    /// The key that a report has on its axis, and its value.
    pub(crate) sweep: Option<(String, String)>,
}

impl Case {
    pub(crate) fn name(&self) -> String {
        let sweep = self.sweep.iter().map(|(key, text)| format!("{key}={text}"));
        Vec::from_iter(self.labels.iter().cloned().chain(sweep)).join(", ")
    }
}

/// A key, and the values that it takes in turn.
struct Axis {
    path: Vec<String>,
    values: Vec<Entry>,
}

impl Axis {
    /// A setting's name alone stands for `settings.NAME`.
    fn new(dotted: &str, values: Vec<Entry>) -> Self {
        let section = Key::named(dotted).map(|_| "settings");
        let path = section.into_iter().chain(dotted.splitn(DEPTH, '.'));
        Self {
            path: path.map(String::from).collect(),
            values,
        }
    }

    /// A scenario that holds only `value`, under this key.
    fn change(&self, value: &Entry) -> Entry {
        let (last, outer) = self.path.split_last().expect("a split has a part");
        let mut leaf = value.clone();
        leaf.key.clone_from(last);
        if let Value::List(items) = &mut leaf.value {
            items.iter_mut().for_each(|item| item.key.clone_from(last));
        }
        let keys = outer.iter().rev().map(String::as_str).chain([""]);
        keys.fold(leaf, |inner, key| Entry {
            key: key.into(),
            line: value.line,
            value: Value::Table(vec![inner]),
        })
    }

    /// Its last part, unless another axis has the same.
    fn label(&self, all: &[Self]) -> String {
        let alike = all.iter().filter(|it| it.path.last() == self.path.last());
        let first = if alike.count() == 1 {
            self.path.len() - 1
        } else {
            0
        };
        self.path[first..].join(".")
    }
}

fn show(entry: &Entry) -> String {
    match &entry.value {
        Value::Text(text) => text.replace(char::is_control, " "),
        Value::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(show)).join(" ")),
        Value::Table(fields) => {
            let field = |it: &Entry| format!("{}={}", it.key.escape_debug(), show(it));
            format!("{{{}}}", Vec::from_iter(fields.iter().map(field)).join(" "))
        }
    }
}

fn collect_axes(table: &Entry, prefix: &str, axes: &mut Vec<Axis>) -> Result<()> {
    for field in table.fields()? {
        let dotted = format!("{prefix}{}", field.key);
        match &field.value {
            Value::Table(_) => collect_axes(field, &format!("{dotted}."), axes)?,
            Value::List(values) if !values.is_empty() => {
                axes.push(Axis::new(&dotted, values.clone()));
            }
            _ => return Err(field.expected("a list of the values to sweep over")),
        }
    }
    Ok(())
}

/// Lays `change` over `base`. Tables are merged, and all else is replaced.
///
/// A table over a list of rules, workloads or events changes each of them. Where one of its keys is
/// the name of an item, that key changes this item alone. Another kind of topology starts without the
/// keys of the old kind.
fn merge(base: &mut Entry, change: &Entry) {
    let is_list = LISTS.contains(&&*base.key);
    if is_list && matches!(base.value, Value::Table(_)) {
        base.value = Value::List(vec![base.clone()]);
    }
    let kind = |it: &Entry| Some(it.get("kind")?.text().ok()?.to_string());
    if base.key == "topology" && kind(base).zip(kind(change)).is_some_and(|(a, b)| a != b) {
        if let Value::Table(fields) = &mut base.value {
            fields.retain(|field| topology::COMMON.contains(&&*field.key));
        }
    }
    match (&mut base.value, &change.value) {
        (Value::List(items), Value::Table(changes)) if is_list => {
            for change in changes {
                let is_named = |item: &Entry| {
                    let name = item.get("name").and_then(|name| name.text().ok());
                    name == Some(&change.key)
                };
                match (items.iter().position(is_named), &change.value) {
                    (Some(at), Value::Table(inner)) => {
                        inner.iter().for_each(|it| set(&mut items[at], it));
                    }
                    _ => items.iter_mut().for_each(|item| set(item, change)),
                }
            }
        }
        // A distribution of sizes is one value.
        (Value::Table(_), Value::Table(changes)) if !matches!(&*change.key, "size" | "request") => {
            changes.iter().for_each(|change| set(base, change));
        }
        _ => base.clone_from(change),
    }
}

/// Lays `change` over the key of that name in `table`.
fn set(table: &mut Entry, change: &Entry) {
    if let Value::Table(fields) = &mut table.value {
        match fields.iter_mut().find(|field| field.key == change.key) {
            Some(field) => merge(field, change),
            None => fields.push(change.clone()),
        }
    }
}

fn without(table: &Entry, keys: &[&str]) -> Result<Entry> {
    let fields = table.fields()?.iter();
    let kept = fields.filter(|field| !keys.contains(&&*field.key));
    Ok(Entry {
        key: table.key.clone(),
        line: table.line,
        value: Value::Table(kept.cloned().collect()),
    })
}

/// The names of the chosen `[[variant]]`s, and what each changes.
fn named(root: &Entry, wanted: &[String]) -> Result<Vec<(String, Entry)>> {
    let mut all: Vec<(String, Entry)> = Vec::new();
    for variant in root.get("variant").map_or(&[][..], Entry::items) {
        let change = without(variant, &["name"])?;
        let name = variant.need("name", "\"lossy\"")?.name()?;
        if all.iter().any(|other| other.0 == name) {
            return Err(variant.error(format!("another variant is named {name:?} already")));
        }
        if all.len() == VARIANTS {
            return Err(variant.error(format!("this exceeds the limit of {VARIANTS} variants")));
        }
        all.push((name.into(), change));
    }
    let names = all.iter().map(|it| it.0.as_str());
    if let Some(name) = wanted.iter().find(|it| !names.clone().any(|x| x == *it)) {
        let hint = suggest(name, names);
        let message = format!("--variant: there is no variant {name:?}; {hint}");
        return Err(Error::new(None, message));
    }
    all.retain(|it| wanted.is_empty() || wanted.contains(&it.0));
    Ok(all)
}

/// How many entries a tree has.
fn size(entry: &Entry) -> Result<usize> {
    match &entry.value {
        Value::Text(text) => Ok(1 + text.len() / 64),
        Value::Table(fields) if fields.len() > TABLE_KEYS => {
            Err(entry.error(format!("a table has a limit of {TABLE_KEYS} keys")))
        }
        Value::List(all) | Value::Table(all) => all.iter().try_fold(1, |n, it| Ok(n + size(it)?)),
    }
}

/// Refuses a file that would grow too large in `count` cases. A change may go into each item of a list.
fn check_size(
    base: &Entry,
    changes: &[(String, Entry)],
    axes: &[Axis],
    count: usize,
) -> Result<()> {
    let items = |tree: &Entry| {
        let lists = LISTS.iter().filter_map(|key| tree.get(key));
        lists.map(|list| list.items().len()).max().unwrap_or(1)
    };
    let (mut largest, mut longest, mut swept) = (0, items(base), 0);
    for (_, change) in changes {
        largest = largest.max(size(change)? * items(base));
        longest = longest.max(items(change));
    }
    for axis in axes {
        let mut values = axis.values.iter();
        swept += values.try_fold(0, |most, it| size(it).map(|size| size.max(most)))?;
        longest = (axis.values.iter()).fold(longest, |most, it| it.items().len().max(most));
    }
    let entries = count * (size(base)? + largest + swept * longest);
    if entries > COPIED_ENTRIES {
        let message =
            format!("its variants need {entries} keys, and the limit is {COPIED_ENTRIES}");
        return Err(base.error(message));
    }
    Ok(())
}

/// The key for a report's axis, and every case. There is at least one.
pub(crate) fn cases(root: &Entry, options: &Options) -> Result<(Option<String>, Vec<Case>)> {
    let mut axes = Vec::new();
    root.read("sweep", size)?;
    root.read("sweep", |sweep| collect_axes(sweep, "", &mut axes))?;
    let mut fixed = Vec::new();
    for assignment in &options.set {
        let malformed = || Error::new(None, format!("--set takes KEY=VALUE, not {assignment:?}"));
        let (key, text) = assignment.split_once('=').ok_or_else(malformed)?;
        let own = Axis::new(key.trim(), vec![Entry::argument(key, text.trim())]);
        fixed.push(own.change(&own.values[0]));
        if let Some(swept) = axes.iter_mut().find(|axis| axis.path == own.path) {
            *swept = own;
        }
    }

    let variants = named(root, &options.variants)?;
    let counts = axes.iter().map(|axis| axis.values.len());
    let count = counts.fold(variants.len().max(1), usize::saturating_mul);
    if count > VARIANTS {
        let message = format!("the sweep makes {count} variants, and the limit is {VARIANTS}");
        return Err(root.at("sweep").error(message));
    }

    let base = Case {
        root: without(root, &FILE_KEYS)?,
        labels: Vec::new(),
        sweep: None,
    };
    check_size(&base.root, &variants, &axes, count)?;
    let mut cases = Vec::from_iter(variants.into_iter().map(|(name, change)| {
        let mut case = base.clone();
        merge(&mut case.root, &change);
        case.labels.push(name);
        case
    }));
    if cases.is_empty() {
        cases.push(base);
    }

    let is_numeric = |axis: &Axis| axis.values.iter().all(|it| magnitude(&show(it)).is_some());
    let plotted = axes.iter().rposition(is_numeric);
    for (index, axis) in axes.iter().enumerate() {
        let key = axis.label(&axes);
        let vary = |case: &Case, value: &Entry| {
            let mut case = case.clone();
            merge(&mut case.root, &axis.change(value));
            if plotted == Some(index) {
                case.sweep = Some((key.clone(), show(value)));
            } else {
                case.labels.push(format!("{key}={}", show(value)));
            }
            case
        };
        let pairs = (cases.iter()).flat_map(|case| axis.values.iter().map(move |it| (case, it)));
        cases = pairs.map(|(case, value)| vary(case, value)).collect();
    }

    for case in &mut cases {
        fixed.iter().for_each(|it| merge(&mut case.root, it));
    }
    Ok((plotted.map(|index| axes[index].label(&axes)), cases))
}
