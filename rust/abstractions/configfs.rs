// SPDX-License-Identifier: GPL-2.0

//! configfs directories whose files are listed at run time.
//!
//! The `kernel` crate's configfs module exists only where configfs is built in, and its directories
//! are all made by user space. Here the kernel can add, rename and remove directories too.
//!
//! C header: [`include/linux/configfs.h`](srctree/include/linux/configfs.h)

use crate::{
    bindings,
    crypto, //
};
use core::{
    fmt::Write,
    ptr::{
        self,
        NonNull, //
    },
    slice, //
};

use kernel::{
    error::{
        from_err_ptr,
        from_result,
        to_result, //
    },
    prelude::*,
    str::{
        CString,
        Formatter, //
    },
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    types::Opaque, //
};

/// The most that configfs lets a file hold.
const FILE_SIZE: usize = 4096;

/// What may be done with a file. Only its owner may ever write it.
#[derive(Clone, Copy)]
#[repr(u16)]
pub enum Mode {
    /// It can be read and written.
    ReadWrite = 0o644,
    /// It can only be read.
    ReadOnly = 0o444,
    /// It can only be written.
    WriteOnly = 0o200,
}

/// What a directory holds. Every method may sleep.
pub trait Contents: Send + Sync {
    /// Returns the name and mode of file number `index`, or [`None`] after the last file.
    fn file(&self, _index: usize) -> Option<(&str, Mode)> {
        None
    }

    /// Writes out the text of file number `index`.
    fn show(&self, _index: usize, _out: &mut dyn Write) -> Result {
        Err(EPERM)
    }

    /// Takes the text written to file number `index`, without surrounding white space. The text is
    /// wiped afterwards, so it may be a secret.
    fn store(&self, _index: usize, _text: &str) -> Result {
        Err(EPERM)
    }

    /// Answers `mkdir` with the new directory's contents, which are dropped after `rmdir`.
    fn make_directory(&self, _name: &CStr) -> Result<KBox<dyn Contents>> {
        Err(EPERM)
    }
}

type Show = unsafe extern "C" fn(*mut bindings::config_item, *mut c_char) -> isize;
type Store = unsafe extern "C" fn(*mut bindings::config_item, *const c_char, usize) -> isize;

/// configfs does not tell a callback which file it is for, so each file number has its own.
macro_rules! callbacks {
    ($($row:literal)*) => { [$(callbacks!($row: 0 1 2 3 4 5 6 7)),*] };
    ($row:literal: $($column:literal)*) => {
        [$((Node::show::<$row, $column>, Node::store::<$row, $column>)),*]
    };
}
const COLUMNS: usize = 8;
static CALLBACKS: [[(Show, Store); COLUMNS]; 12] = callbacks!(0 1 2 3 4 5 6 7 8 9 10 11);

/// A directory as configfs sees it.
///
/// # Invariants
///
/// It lives in a [`KBox`] that the item's reference count owns, and that [`Node::release`] frees.
/// Only configfs changes it once it is made, apart from `closed`.
#[repr(C)]
struct Node {
    /// First, as is the group in it and the item in that, so that all four share an address. Only
    /// a top-level directory uses more than the group.
    subsystem: Opaque<bindings::configfs_subsystem>,
    item_type: bindings::config_item_type,
    names: KVec<CString>,
    attributes: KVec<bindings::configfs_attribute>,
    attribute_list: KVec<*mut bindings::configfs_attribute>,
    /// Refuses `mkdir`. Ordered by the directory's inode lock.
    closed: Atomic<u32>,
    contents: KBox<dyn Contents>,
}

impl Node {
    const ITEM_OPERATIONS: &'static bindings::configfs_item_operations =
        &bindings::configfs_item_operations {
            release: Some(Self::release),
            ..pin_init::zeroed()
        };

    const GROUP_OPERATIONS: &'static bindings::configfs_group_operations =
        &bindings::configfs_group_operations {
            make_group: Some(Self::make_group),
            ..pin_init::zeroed()
        };

    /// Makes a node, of which the caller owns the one reference.
    fn create(
        name: &CStr,
        contents: KBox<dyn Contents>,
        owner: *mut bindings::module,
    ) -> Result<NonNull<Self>> {
        let mut node = KBox::new(
            Self {
                subsystem: Opaque::zeroed(),
                item_type: pin_init::zeroed(),
                names: KVec::new(),
                attributes: KVec::new(),
                attribute_list: KVec::new(),
                closed: Atomic::new(0),
                contents,
            },
            GFP_KERNEL,
        )?;
        node.list_files(owner)?;
        node.item_type.ct_owner = owner;
        node.item_type.ct_item_ops = Self::ITEM_OPERATIONS;
        node.item_type.ct_group_ops = Self::GROUP_OPERATIONS;
        node.item_type.ct_attrs = node.attribute_list.as_mut_ptr();

        let node = NonNull::from(KBox::leak(node));
        let item = node.as_ptr().cast::<bindings::config_item>();
        // SAFETY: The group is zeroed and not yet shared, and its type lives as long as it does.
        // The format takes one string, which is copied.
        let named = unsafe {
            bindings::config_group_init(item.cast());
            (*item).ci_type = &raw const (*node.as_ptr()).item_type;
            bindings::config_item_set_name(item, c"%s".as_char_ptr(), name.as_char_ptr())
        };
        // SAFETY: This gives up the only reference, and the node is not used again.
        to_result(named).inspect_err(|_| unsafe { bindings::config_item_put(item) })?;
        Ok(node)
    }

    fn list_files(&mut self, owner: *mut bindings::module) -> Result {
        let mut callbacks = CALLBACKS.as_flattened().iter();
        while let Some((name, mode)) = self.contents.file(self.names.len()) {
            let &(show, store) = callbacks.next().ok_or(E2BIG)?;
            let name = CString::try_from_fmt(fmt!("{}", name))?;
            let attribute = bindings::configfs_attribute {
                ca_name: name.as_char_ptr(),
                ca_owner: owner,
                ca_mode: mode as u16,
                show: Some(show),
                store: Some(store),
            };
            self.names.push(name, GFP_KERNEL)?;
            self.attributes.push(attribute, GFP_KERNEL)?;
        }
        for attribute in self.attributes.iter_mut() {
            self.attribute_list.push(attribute, GFP_KERNEL)?;
        }
        Ok(self.attribute_list.push(ptr::null_mut(), GFP_KERNEL)?)
    }

    /// # Safety
    ///
    /// `item` must be a node's, and its last reference must have gone.
    unsafe extern "C" fn release(item: *mut bindings::config_item) {
        // SAFETY: By the type's invariant the node is a leaked box, which nothing uses any more.
        drop(unsafe { KBox::from_raw(item.cast::<Self>()) });
    }

    /// # Safety
    ///
    /// `group` must be a live node's, and `name` a C string.
    unsafe extern "C" fn make_group(
        group: *mut bindings::config_group,
        name: *const c_char,
    ) -> *mut bindings::config_group {
        // SAFETY: Both are valid for this call, by the function's contract.
        let (node, name) = unsafe { (&*group.cast::<Self>(), CStr::from_char_ptr(name)) };
        if node.closed.load(Relaxed) != 0 {
            return ENOENT.to_ptr();
        }
        // The reference passes to configfs, which drops it on `rmdir`.
        node.contents
            .make_directory(name)
            .and_then(|contents| Self::create(name, contents, node.item_type.ct_owner))
            .map_or_else(Error::to_ptr, |child| child.as_ptr().cast())
    }

    /// # Safety
    ///
    /// `item` must be a live node's, and `page` must be [`FILE_SIZE`] initialised bytes that
    /// nothing else uses.
    unsafe extern "C" fn show<const ROW: usize, const COLUMN: usize>(
        item: *mut bindings::config_item,
        page: *mut c_char,
    ) -> isize {
        // SAFETY: Both are valid for this call, by the function's contract.
        let (node, page) = unsafe { (&*item.cast::<Self>(), &mut *page.cast::<[u8; FILE_SIZE]>()) };
        let mut out = Formatter::new(page);
        from_result(|| {
            node.contents.show(ROW * COLUMNS + COLUMN, &mut out)?;
            Ok(out.bytes_written().min(FILE_SIZE) as isize)
        })
    }

    /// # Safety
    ///
    /// `item` must be a live node's, and `page` must be `len` initialised bytes that nothing else
    /// uses. configfs passes the open file's own buffer, under its mutex, and refills that for a read.
    unsafe extern "C" fn store<const ROW: usize, const COLUMN: usize>(
        item: *mut bindings::config_item,
        page: *const c_char,
        len: usize,
    ) -> isize {
        let page = page.cast_mut();
        // SAFETY: Both are valid for this call, by the function's contract.
        let (node, bytes) =
            unsafe { (&*item.cast::<Self>(), slice::from_raw_parts_mut(page, len)) };
        let result = from_result(|| {
            let text = core::str::from_utf8(bytes).map_err(|_| EINVAL)?;
            node.contents
                .store(ROW * COLUMNS + COLUMN, text.trim_ascii())?;
            Ok(len as isize)
        });
        crypto::wipe(bytes);
        result
    }
}

/// A directory that the kernel made. Dropping it removes it, with all that user space made in it,
/// and waits for its files' readers and writers.
///
/// # Invariants
///
/// It owns a reference to `node`, which is registered: as a group in `parent` or, without one, as
/// a subsystem.
pub struct Directory {
    node: NonNull<Node>,
    parent: Option<Arc<Directory>>,
}

// SAFETY: configfs lets any thread unregister a directory, and the contents are `Send`.
unsafe impl Send for Directory {}

// SAFETY: The shared operations, `add` and `rename`, work under the locks of configfs and the VFS.
unsafe impl Sync for Directory {}

impl Directory {
    /// Makes a directory at the top of configfs.
    pub fn new(
        name: &CStr,
        contents: KBox<dyn Contents>,
        module: &'static ThisModule,
    ) -> Result<Self> {
        let node = Node::create(name, contents, module.as_ptr().cast())?;
        let subsystem = node.as_ptr().cast();
        // SAFETY: The node begins with a subsystem, whose group is ready and not yet shared.
        let status = unsafe {
            bindings::configfs_subsystem_init(subsystem);
            bindings::configfs_register_subsystem(subsystem)
        };
        // SAFETY: The reference is ours, and `status` is that of its registration.
        unsafe { Self::registered(node, None, status) }
    }

    /// Makes a directory in `parent`.
    pub fn add(parent: &Arc<Self>, name: &CStr, contents: KBox<dyn Contents>) -> Result<Self> {
        // configfs would make a second entry of that name.
        parent.with_free_name(name, |_| ())?;
        let node = Node::create(name, contents, parent.node().item_type.ct_owner)?;
        // SAFETY: The parent is registered, and the new group is ready and not yet shared.
        let status =
            unsafe { bindings::configfs_register_group(parent.group(), node.as_ptr().cast()) };
        // SAFETY: The reference is ours, and `status` is that of its registration in `parent`.
        unsafe { Self::registered(node, Some(parent.clone()), status) }
    }

    /// Renames a directory that has a parent. What is in it stays, and so do open files.
    ///
    /// configfs has no call for this. It looks up and lists directories by their dentries alone, so
    /// moving the dentry is enough, as it is in debugfs. The item keeps its first name.
    pub fn rename(&self, name: &CStr) -> Result {
        let parent = self.parent.as_ref().ok_or(EPERM)?;
        parent.with_free_name(name, |target| {
            // SAFETY: Both dentries are held, and are children of the parent, whose inode is
            // locked. That is all that a move within one directory needs.
            unsafe { bindings::d_move(self.dentry(), target) }
        })
    }

    /// Runs `action` on the negative dentry `name`, with this directory's inode locked. Fails with
    /// `EEXIST` if the name is taken.
    fn with_free_name(&self, name: &CStr, action: impl FnOnce(*mut bindings::dentry)) -> Result {
        // SAFETY: configfs holds the dentry of a registered group, and `name` is a C string.
        let child = unsafe { bindings::simple_start_creating(self.dentry(), name.as_char_ptr()) };
        let child = from_err_ptr(child)?;
        action(child);
        // SAFETY: This ends what was started above. A move leaves its target's parent as it was.
        unsafe { bindings::simple_done_creating(child) };
        Ok(())
    }

    /// # Safety
    ///
    /// The caller gives up a reference to `node`, which is registered in `parent` unless `status`
    /// is an error.
    unsafe fn registered(
        node: NonNull<Node>,
        parent: Option<Arc<Self>>,
        status: c_int,
    ) -> Result<Self> {
        to_result(status).inspect_err(|_| {
            // SAFETY: The reference was given to us, and the node is not used again.
            unsafe { bindings::config_item_put(node.as_ptr().cast()) }
        })?;
        // INVARIANT: By the function's contract.
        Ok(Self { node, parent })
    }

    fn node(&self) -> &Node {
        // SAFETY: We own a reference, and what configfs changes is in an `Opaque`.
        unsafe { self.node.as_ref() }
    }

    fn group(&self) -> *mut bindings::config_group {
        self.node.as_ptr().cast()
    }

    fn dentry(&self) -> *mut bindings::dentry {
        // SAFETY: By the type's invariant the group is registered, so this field is set and stays.
        unsafe { (*self.group()).cg_item.ci_dentry }
    }

    /// Removes the directories that user space made here, which configfs would otherwise leak. One
    /// that is a mount point cannot be removed, and keeps the module loaded.
    fn empty(&mut self) {
        // SAFETY: The group is registered, so it has an inode.
        unsafe { bindings::config_group_lock(self.group()) };
        self.node().closed.store(1, Relaxed);
        // SAFETY: Children that the kernel made hold an `Arc` of this directory, so none is left.
        // The others come and go only under the inode lock, which keeps the list still and each
        // item attached to its dentry, and which `vfs_rmdir` wants held.
        unsafe {
            while let Some(item) = NonNull::new(bindings::config_group_first_item(self.group())) {
                if bindings::config_item_rmdir(item.as_ptr()) != 0 {
                    break;
                }
            }
        }
        // SAFETY: It was locked above.
        unsafe { bindings::config_group_unlock(self.group()) };
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.empty();
        match self.parent {
            // SAFETY: By the type's invariant it is registered as a group.
            Some(_) => unsafe { bindings::configfs_unregister_group(self.group()) },
            // SAFETY: By the type's invariant it is registered as a subsystem.
            None => unsafe { bindings::configfs_unregister_subsystem(self.group().cast()) },
        }
        // SAFETY: This gives up our reference, and the node is not used again.
        unsafe { bindings::config_item_put(self.group().cast()) };
    }
}
