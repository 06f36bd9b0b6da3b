// `warmline install` and `warmline.plugin()` put the paths of their Python here, in their copies.
// The marketplace's copy has none until `/warmline setup` has saved them in its data folder.
export default undefined
