package testfs

import (
	"bytes"
	"fmt"
	"path/filepath"
)

// A Style is one way to lay out a certificate and key, and to replace them.
type Style struct {
	Name string

	// dir is the directory that a reader is told the files are in.
	dir string
	// create lays out the first files. If it is nil, replace does.
	create  func(*turn)
	replace func(*turn)
}

// A turn is one replacement in progress.
type turn struct {
	*script
	files  Files
	volume *Volume
	// n counts the turns, from 0 for the first files.
	n int
}

// each calls f for the certificate and then for the key, with a pause between.
func (t *turn) each(f func(name string, data []byte)) {
	f(CertName, t.files[CertName])
	t.wait()
	f(KeyName, t.files[KeyName])
}

// unique returns a name that no other turn uses.
func (t *turn) unique(name string) string { return fmt.Sprintf("%s.%d", name, t.n) }

// A Site is a certificate and key that are laid out in some Style.
type Site struct {
	// Cert and Key are the paths to read.
	Cert, Key string

	style  Style
	root   string
	volume *Volume
	turns  int
}

// Create lays out CertName and KeyName of files in the empty directory root.
func (s Style) Create(root string, files Files) (*Site, error) {
	// Joining would clean away the ".." that one style is about.
	dir := root + filepath.FromSlash("/"+s.dir+"/")
	site := &Site{Cert: dir + CertName, Key: dir + KeyName, style: s, root: root, volume: NewVolume(dir)}
	if s.create == nil {
		return site, site.Replace(files, nil)
	}
	return site, site.run(s.create, files, nil)
}

// Replace puts files in place. If pause is not nil, it is called at each point
// where a reader could find the work half done.
func (s *Site) Replace(files Files, pause func()) error { return s.run(s.style.replace, files, pause) }

func (s *Site) run(steps func(*turn), files Files, pause func()) error {
	if pause == nil {
		pause = func() {}
	}
	t := &turn{script: &script{root: s.root, pause: pause}, files: files, volume: s.volume, n: s.turns}
	s.turns++
	steps(t)
	return t.err
}

// Styles returns every style, the kubelet's first.
func Styles() []Style {
	return append(append(linkStyles(), fileStyles()...), directoryStyles()...)
}

func plain(t *turn) { t.writeAll("tls", t.files) }

func linkStyles() []Style {
	return []Style{
		{Name: "kubelet", dir: "tls", replace: func(t *turn) {
			t.do(func() error { return t.volume.write(t.files, t.pause) })
		}},
		{Name: "kubelet volume emptied and refilled", dir: "tls", replace: func(t *turn) {
			t.do(func() error { return t.volume.write(nil, t.pause) })
			t.wait()
			t.do(func() error { return t.volume.write(t.files, t.pause) })
		}},
		{Name: "certbot", dir: "live/site", replace: func(t *turn) {
			t.each(func(name string, data []byte) {
				t.write(t.unique("archive/site/"+name), data)
				t.remove("live/site/" + name)
				t.wait()
				t.link(t.unique("../../archive/site/"+name), "live/site/"+name)
			})
		}},
		{Name: "linked directory retargeted", dir: "current/tls", replace: func(t *turn) {
			t.writeAll(t.unique("release")+"/tls", t.files)
			t.link(t.unique("release"), "current")
		}},
		{Name: "link retargeted before its target exists", dir: "current", replace: func(t *turn) {
			t.link(t.unique("release")+"/a/b", "current")
			t.wait()
			t.mkdir(t.unique("release") + "/a")
			t.wait()
			t.writeAll(t.unique("release")+"/a/b", t.files)
		}},
		{Name: "target of links rewritten", dir: "tls",
			create: func(t *turn) {
				t.each(func(name string, data []byte) {
					t.write("store/"+name, data)
					t.link(t.path("store/"+name), "tls/"+name)
				})
			},
			replace: func(t *turn) { t.writeAll("store", t.files) },
		},
		{Name: "middle of several links retargeted", dir: "tls", replace: func(t *turn) {
			t.each(func(name string, data []byte) {
				t.write(t.unique("store")+"/"+name, data)
				t.link("../"+t.unique("store")+"/"+name, t.unique("third")+"/"+name)
				t.link("../"+t.unique("third")+"/"+name, "second/"+name)
				if t.n == 0 {
					t.link("../second/"+name, "first/"+name)
					t.link("../first/"+name, "tls/"+name)
				}
			})
		}},
		{Name: "parent of a retargeted link", dir: "link/..", replace: func(t *turn) {
			t.writeAll(t.unique("release"), t.files)
			t.mkdir(t.unique("release") + "/inner")
			t.link(t.unique("release")+"/inner", "link")
		}},
		{Name: "files and links take turns", dir: "tls", replace: func(t *turn) {
			t.each(func(name string, data []byte) {
				if t.n%2 == 0 {
					t.renameOver("tls/"+name, data)
					return
				}
				t.write(t.unique("store/"+name), data)
				t.link(t.unique("../store/"+name), "tls/"+name)
			})
		}},
	}
}

func fileStyles() []Style {
	return []Style{
		{Name: "in place with the certificate first", dir: "tls", replace: func(t *turn) {
			t.each(func(name string, data []byte) { t.write("tls/"+name, nil, data) })
		}},
		{Name: "in place with the key first", dir: "tls", replace: func(t *turn) {
			t.write("tls/"+KeyName, t.files[KeyName])
			t.wait()
			t.write("tls/"+CertName, t.files[CertName])
		}},
		{Name: "slow writer", dir: "tls", replace: func(t *turn) {
			t.write("tls/"+KeyName, t.files[KeyName])
			chain := t.files[CertName]
			last := max(0, bytes.LastIndex(chain, []byte("-----BEGIN")))
			inside := (last + len(chain)) / 2
			t.write("tls/"+CertName, chain[:last], chain[last:inside], chain[inside:])
		}},
		{Name: "renamed over", dir: "tls", replace: func(t *turn) {
			t.each(func(name string, data []byte) { t.renameOver("tls/"+name, data) })
		}},
		{Name: "renamed over with the old files hard-linked", dir: "tls", create: plain, replace: func(t *turn) {
			t.each(func(name string, data []byte) {
				t.hardLink("tls/"+name, t.unique("backup/"+name))
				t.wait()
				t.renameOver("tls/"+name, data)
			})
		}},
		{Name: "written through a hard link", dir: "tls",
			create: func(t *turn) {
				plain(t)
				t.each(func(name string, _ []byte) { t.hardLink("tls/"+name, "elsewhere/"+name) })
			},
			replace: func(t *turn) { t.writeAll("elsewhere", t.files) },
		},
		{Name: "files moved away and created", dir: "tls", create: plain, replace: func(t *turn) {
			t.each(func(name string, _ []byte) { t.rename("tls/"+name, t.unique(name)) })
			t.wait()
			plain(t)
		}},
		{Name: "files deleted and created", dir: "tls", create: plain, replace: func(t *turn) {
			t.each(func(name string, _ []byte) { t.remove("tls/" + name) })
			t.wait()
			plain(t)
		}},
	}
}

func directoryStyles() []Style {
	nested := func(t *turn) { t.writeAll("a/b/tls", t.files) }
	stepwise := func(t *turn) {
		for _, dir := range []string{"a", "a/b", "a/b/tls"} {
			t.wait()
			t.mkdir(dir)
		}
		t.wait()
		nested(t)
	}
	return []Style{
		{Name: "directory moved away and created", dir: "a/b/tls", create: nested, replace: func(t *turn) {
			t.rename("a/b/tls", t.unique("old"))
			stepwise(t)
		}},
		{Name: "directory deleted and created", dir: "a/b/tls", create: nested, replace: func(t *turn) {
			t.remove("a/b/tls")
			stepwise(t)
		}},
		{Name: "directory moved away and then deleted", dir: "a/b/tls", create: nested, replace: func(t *turn) {
			t.rename("a/b/tls", "old")
			t.remove("old")
			stepwise(t)
		}},
		{Name: "directory moved away and back", dir: "a/b/tls", create: nested, replace: func(t *turn) {
			t.rename("a/b/tls", "away")
			t.rename("away", "a/b/tls")
			t.wait()
			t.each(func(name string, data []byte) { t.renameOver("a/b/tls/"+name, data) })
		}},
		{Name: "ancestor swapped", dir: "a/b/tls", create: nested, replace: func(t *turn) {
			t.writeAll("next/b/tls", t.files)
			t.rename("a", t.unique("old"))
			t.wait()
			t.rename("next", "a")
		}},
		{Name: "ancestor deleted and created", dir: "a/b/tls", create: nested, replace: func(t *turn) {
			t.remove("a")
			stepwise(t)
		}},
	}
}
