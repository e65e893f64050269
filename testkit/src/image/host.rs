//! Putting this machine's programs into an image.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use super::layer::Entry;
use super::recipe::Image;
use crate::process::{find_program, stdout_of};

impl Image {
    /// A static busybox, with `sh` and its other tools in `/bin`.
    pub fn busybox() -> Self {
        let image = Self::empty().host_file("/bin/busybox", "busybox");
        busybox_applets()
            .iter()
            .fold(image, |image, applet| image.link(&format!("/bin/{applet}"), "busybox"))
    }

    /// Adds the host's program `name` as `/usr/bin/NAME`, with the libraries that it links.
    /// What it opens as it runs, such as Python's modules, needs [`Self::host_tree`] as well.
    pub fn program(self, name: &str) -> Self {
        self.host_file(&format!("/usr/bin/{name}"), name).libraries("ldd", &find_program(name))
    }

    /// Adds a host directory or file at its own path, with the libraries of the programs and
    /// plug-ins in it. Links are followed, since their targets may lie outside it.
    pub fn host_tree(self, root: impl AsRef<Path>) -> Self {
        self.host_tree_at(&root, &root, &[])
    }

    /// As [`Self::host_tree`], but at `destination`, and without what has one of the `unwanted` names.
    pub fn host_tree_at(
        mut self,
        root: impl AsRef<Path>,
        destination: impl AsRef<Path>,
        unwanted: &[&str],
    ) -> Self {
        let root = root.as_ref();
        assert!(root.exists(), "{} is not on this machine", root.display());
        let found = walkdir::WalkDir::new(root).follow_links(true).into_iter();
        let found = found.filter_entry(|found| !unwanted.iter().any(|u| found.file_name() == *u));
        for file in found.flatten().filter(|found| found.file_type().is_file()) {
            let inside = file.path().components().skip(root.components().count());
            let path: PathBuf = destination.as_ref().components().chain(inside).collect();
            self.layer.insert(path, Entry::from_host(file.path()));
            if is_elf(file.path()) {
                self = self.libraries("ldd", file.path());
            }
        }
        self
    }

    /// Compiles a C program, linked dynamically against musl, and adds it with musl's loader.
    pub fn musl_program(self, path: &str, source: &str) -> Self {
        let directory = TempDir::new().expect("make a directory");
        fs::write(directory.path().join("main.c"), source).expect("write the source");
        let options = ["-Wall", "-Wextra", "-Werror", "-s", "-o", "main", "main.c"];
        stdout_of(Command::new("musl-gcc").current_dir(&directory).args(options));
        let program = directory.path().join("main");
        self.script(path, fs::read(&program).expect("read the program"))
            .libraries("musl-ldd", &program)
    }

    fn host_file(self, path: &str, program: &str) -> Self {
        self.with(path, Entry::from_host(&find_program(program)))
    }

    fn libraries(mut self, ldd: &str, program: &Path) -> Self {
        // `ldd` fails on a static program, which needs no library.
        let listing = Command::new(ldd).arg(program).output().expect("run ldd").stdout;
        for word in String::from_utf8_lossy(&listing).split_whitespace() {
            // With `..`, it was found from the program's own directory, and moves with its tree.
            if word.starts_with('/') && !word.contains("/../") {
                self.layer.insert(word, Entry::from_host(Path::new(word)));
            }
        }
        self
    }
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = fs::File::open(path).and_then(|mut f| std::io::Read::read_exact(&mut f, &mut magic));
    read.is_ok() && magic == *b"\x7fELF"
}

fn busybox_applets() -> &'static [String] {
    static APPLETS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let list = stdout_of(Command::new(find_program("busybox")).arg("--list"));
        list.lines().filter(|name| *name != "busybox").map(str::to_owned).collect()
    });
    &APPLETS
}
