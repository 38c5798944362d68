package slots

// Xmins are the oldest transactions whose rows vacuum must keep. Each is
// epoch<<32 | xid, so that plain comparison is right across epochs. Zero is none.
type Xmins struct {
	Xmin        uint64 `json:"xmin"`
	CatalogXmin uint64 `json:"catalog_xmin"`
}

// Older reports whether id keeps more from vacuum than other.
func Older(id, other uint64) bool { return id != 0 && (other == 0 || id < other) }

// KeepsMoreThan reports whether either id is older than other's.
func (x Xmins) KeepsMoreThan(other Xmins) bool {
	return Older(x.Xmin, other.Xmin) || Older(x.CatalogXmin, other.CatalogXmin)
}

// cover makes x keep all that other does.
func (x *Xmins) cover(other Xmins) {
	if Older(other.Xmin, x.Xmin) {
		x.Xmin = other.Xmin
	}
	if Older(other.CatalogXmin, x.CatalogXmin) {
		x.CatalogXmin = other.CatalogXmin
	}
}
